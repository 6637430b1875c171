//! Server versions, as numbers that compare.

/// The first three numbers of a version like `8.4.2-log`.
pub fn version_numbers(version: &str) -> [u32; 3] {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}
