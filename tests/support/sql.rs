//! Pieces of SQL that every supported server takes.

use std::ops::RangeInclusive;

/// A derived table whose column `n` runs through the range, in no particular order.
///
/// MySQL 5.7 has no recursive queries, so this joins one table of the digits 0 to 9 for each decimal place.
pub fn numbers(range: RangeInclusive<u32>) -> String {
    let (first, last) = range.into_inner();
    let digits = (0..10).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ALL ");
    let places = (last - first).max(1).ilog10() + 1;
    let mut sum = first.to_string();
    let mut tables = Vec::new();
    for place in 0..places {
        sum += &format!(" + d{place}.d * {}", 10_u32.pow(place));
        tables.push(format!("({digits}) d{place}"));
    }
    format!("(SELECT {sum} n FROM {} HAVING n <= {last}) numbers", tables.join(", "))
}

/// Any text as an SQL literal. It is written in hex, so that nothing in it needs escaping.
pub fn literal(text: &str) -> String {
    let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("_utf8mb4 X'{hex}'")
}
