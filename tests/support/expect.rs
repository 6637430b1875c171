//! Checks whose failures say enough to find the cause.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Output;

/// Runs every case, also after one has failed, and names those that failed.
#[track_caller]
pub fn each<T: Debug>(cases: impl IntoIterator<Item = T>, mut check: impl FnMut(T)) {
    let mut failed = Vec::new();
    for case in cases {
        let name: String = format!("{case:?}").chars().take(160).collect();
        if catch_unwind(AssertUnwindSafe(|| check(case))).is_err() {
            eprintln!("^ in the case {name}\n");
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "these cases failed:\n{}", failed.join("\n"));
}

/// Checks a command's exit code, and returns both of its outputs.
#[track_caller]
pub fn exited(code: i32, output: &Output) -> String {
    let said = output.said();
    assert_eq!(output.code, code, "{said:.3000}");
    said
}

/// Checks that the text has each of the words, in upper or lower case.
#[track_caller]
pub fn expect_words(text: &str, words: &[&str]) {
    let lowercase = text.to_lowercase();
    let lacking: Vec<_> = words.iter().filter(|word| !lowercase.contains(&word.to_lowercase())).collect();
    assert!(lacking.is_empty(), "{lacking:?} not in:\n{text:.3000}");
}
