//! Makes each page of the manual the documentation of an item, so that rustdoc runs its examples.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed={}", docs.display());
    let items = item(&docs.join("../README.md"))? + &item(docs)?;
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("set by Cargo")).join("pages.rs"), items)
}

/// A module for a page or for a folder of them, and nothing for any other file.
fn item(path: &Path) -> io::Result<String> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let module = stem.to_lowercase().replace('-', "_");
    if path.is_dir() {
        let items = fs::read_dir(path)?.map(|entry| item(&entry?.path()));
        Ok(format!("mod r#{module} {{\n{}}}\n", items.collect::<io::Result<String>>()?))
    } else if path.extension().is_some_and(|extension| extension == "md") {
        Ok(format!("#[doc = include_str!({path:?})] mod r#{module} {{}}\n"))
    } else {
        Ok(String::new())
    }
}
