//! Holds the source to the order of parts that `lib.rs` describes, which the compiler cannot.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// Each may use only those before it. Modules that are not named here may use none of them.
const PARTS: [&str; 19] = [
    "outbox",
    "store",
    "migration",
    "cluster",
    "base",
    "admission",
    "intake",
    "recovery",
    "views",
    "topology",
    "subscriptions",
    "queue",
    "homes",
    "consumer",
    "consumers",
    "publishers",
    "requests",
    "life",
    "shard",
];

/// These meet only by way of the outbox, so that it makes no difference on which shard each is.
const STRANGERS: [(&str, &str); 6] = [
    ("consumers", "homes"),
    ("consumers", "queue"),
    ("publishers", "homes"),
    ("publishers", "queue"),
    ("requests", "homes"),
    ("consumer", "queue"),
];

/// Every file of the crate, with its top module and its code.
fn sources() -> Vec<(PathBuf, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut unvisited, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(path) = unvisited.pop() {
        if path.is_dir() {
            unvisited.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let top = path.strip_prefix(&root).unwrap().iter().next().unwrap();
        let top = top.to_str().unwrap().trim_end_matches(".rs").to_owned();
        let text = fs::read_to_string(&path).unwrap();
        let code = text.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>();
        sources.push((path, top, code.join("\n")));
    }
    sources.retain(|(_, top, _)| top != "lib" && top != "layers");
    sources
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'))
}

/// The parts that paths in the code start with.
fn parts_used(code: &str) -> Vec<&str> {
    let starts = words(code).filter_map(|word| word.trim_start_matches("crate::").split_once("::"));
    starts.map(|(start, _)| start).filter(|start| PARTS.contains(start)).collect()
}

#[test]
fn each_part_uses_only_those_below_it() {
    let rank = |module: &str| PARTS.iter().position(|part| *part == module);
    let mut count = 0;
    for (path, top, code) in sources() {
        for used in parts_used(&code) {
            assert!(
                rank(used) <= rank(&top),
                "{} uses `{used}`, which is above it",
                path.display()
            );
            assert!(!STRANGERS.contains(&(&top, used)), "{} uses `{used}`", path.display());
            count += 1;
        }
    }
    assert!(count > 100, "only {count} uses were found, so the search is broken");
}

#[test]
fn only_its_own_module_knows_the_shard() {
    for (path, top, code) in sources() {
        let knows = words(&code).flat_map(|word| word.split(':')).any(|word| word == "Shard");
        assert_eq!(knows, top == "shard", "{}", path.display());
    }
}
