//! The folders of `src/` keep their layers, which docs/architecture.md describes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// A folder may use only those before it.
const LAYERS: [&str; 15] = [
    "client",
    "model",
    "sql",
    "config",
    "template",
    "value",
    "rules",
    "consistency",
    "telemetry",
    "pipeline",
    "mysql",
    "redis",
    "http",
    "daemon",
    "cli",
];

/// What a folder may not use, although it comes before it.
const KEPT_APART: [(&str, &str); 6] = [
    ("redis", "mysql"),
    ("mysql", "rules"),
    ("redis", "rules"),
    ("http", "mysql"),
    ("http", "redis"),
    ("http", "pipeline"),
];

const PURE: [&str; 6] = ["model", "sql", "template", "value", "rules", "consistency"];

/// A source file without its comments and its tests.
struct Code {
    path: String,
    text: String,
}

fn code_in(folder: &str) -> Vec<Code> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    let mut open = vec![root.join(folder)];
    while let Some(path) = open.pop() {
        if path.ends_with("tests.rs") || path.ends_with("simulation") {
            continue;
        } else if path.is_dir() {
            open.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let whole = fs::read_to_string(&path).unwrap();
            let lines = whole.lines().take_while(|line| !line.ends_with("mod tests {"));
            let text = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
            files.push(Code { path: path.strip_prefix(&root).unwrap().display().to_string(), text });
        }
    }
    assert!(!files.is_empty(), "src/{folder} has no code");
    files
}

#[test]
fn every_folder_has_a_layer() {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap().map(Result::unwrap);
    let folders: BTreeSet<_> =
        entries.filter(|entry| entry.path().is_dir()).map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert_eq!(folders, LAYERS.map(String::from).into());
}

#[test]
fn a_folder_uses_only_those_before_it() {
    for (layer, folder) in LAYERS.into_iter().enumerate() {
        for Code { path, text } in code_in(folder) {
            // Either of these could reach another folder without naming it after `crate::`.
            let climbs_out =
                text.contains("super::super") || (path == format!("{folder}/mod.rs") && text.contains("super::"));
            assert!(!climbs_out, "{path} must name other folders as crate::FOLDER");
            for after in text.split("crate::").skip(1) {
                let used = after.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                let is_allowed = LAYERS[..=layer].contains(&used) && !KEPT_APART.contains(&(folder, used));
                assert!(is_allowed, "{path} uses crate::{used}");
            }
        }
    }
}

#[test]
fn the_logic_has_no_socket_file_or_clock() {
    for Code { path, text } in PURE.into_iter().flat_map(code_in) {
        for word in ["tokio::net", "tokio::time", "std::fs", "Instant", "SystemTime", "::now()"] {
            assert!(!text.contains(word), "{path} uses {word}");
        }
    }
}

#[test]
fn only_the_ends_know_their_servers_libraries() {
    for Code { path, text } in LAYERS.into_iter().flat_map(code_in) {
        let without_folders = text.replace("crate::redis", "");
        assert!(!text.contains("mysql_async") || path.starts_with("mysql/"), "{path} uses mysql_async");
        assert!(
            !without_folders.contains("redis::") || path.starts_with("redis/") || path.starts_with("client/"),
            "{path} uses redis"
        );
    }
}

#[test]
fn there_is_no_global_state() {
    for Code { path, text } in LAYERS.into_iter().flat_map(code_in) {
        assert!(!text.contains("thread_local!"), "{path} has a thread-local");
        for line in text.lines().filter(|line| line.split_whitespace().take(2).any(|word| word == "static")) {
            let is_constant =
                ["Regex", "Script", "RandomState"].iter().any(|kind| line.contains(&format!("{kind}> =")));
            assert!(is_constant, "{path} has a static that may change: {line}");
        }
    }
}
