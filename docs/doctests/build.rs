//! Makes each page of the manual the documentation of an item, so that rustdoc runs its examples.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR"));
    let readme = docs.join("../README.md");
    println!("cargo::rerun-if-changed={}", docs.display());
    let mut items = String::new();
    for page in fs::read_dir(docs)?.map(|entry| entry.map(|entry| entry.path())).chain([Ok(readme)])
    {
        let page = page?;
        if let Some(stem) = page.file_name().and_then(|name| name.to_str()?.strip_suffix(".md")) {
            let module = stem.to_lowercase().replace('-', "_");
            items += &format!("#[doc = include_str!({page:?})] mod r#{module} {{}}\n");
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("set by Cargo")).join("pages.rs"), items)
}
