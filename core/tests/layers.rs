//! Imports run one way: each layer of `src` uses only those before it.

use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&str; 11] = [
    "vocabulary",
    "settings",
    "rules",
    "platform",
    "storage",
    "scope",
    "limits",
    "breaker",
    "registry",
    "pool",
    "adapters",
];

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { entries(&path).flat_map(files).collect() } else { vec![path] }
}

/// The lines that are compiled into the library. A simulation drives whole breakers, as tests do.
fn code(layer: &str) -> Vec<(PathBuf, String)> {
    let mut lines = Vec::new();
    for file in files(Path::new("src").join(layer)) {
        if file.iter().any(|part| part.to_string_lossy().starts_with("simulation")) {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        let before_tests = text.split("\nmod tests {").next().unwrap();
        let code = before_tests.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.extend(code.map(|line| (file.clone(), line.to_owned())));
    }
    lines
}

#[test]
fn every_module_is_in_a_layer() {
    for path in entries(Path::new("src")) {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(name == "lib.rs" || LAYERS.contains(&name), "{path:?}");
    }
}

#[test]
fn a_layer_names_only_itself_and_those_before_it() {
    for (depth, layer) in LAYERS.iter().enumerate() {
        for (file, line) in code(layer) {
            // A macro's `$crate` is resolved where the macro is used.
            for path in line.replace("$crate", "").split("crate::").skip(1) {
                let allowed = LAYERS[..=depth].iter().any(|layer| path.starts_with(layer));
                assert!(allowed, "{file:?}: {line}");
            }
        }
    }
}

#[test]
fn settings_and_rules_touch_no_atomic_clock_or_file() {
    for (file, line) in ["settings", "rules"].into_iter().flat_map(code) {
        for effect in ["atomic", "Instant", "SystemTime", "std::fs", "std::io", "log::"] {
            assert!(!line.contains(effect), "{file:?}: {line}");
        }
    }
}
