//! Replays the corpus, with no instrumentation.

use std::fs;
use std::path::Path;

#[test]
fn every_input_of_the_corpus_keeps_its_targets_promises() {
    for (name, target) in tripword_fuzz::TARGETS {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
        let replay = |file: std::io::Result<fs::DirEntry>| {
            let file = file.unwrap().path();
            println!("{}", file.display());
            target(&fs::read(file).unwrap())
        };
        let accepted = Vec::from_iter(fs::read_dir(folder).unwrap().map(replay));
        assert!(accepted.contains(&true) && accepted.contains(&false), "{name} has gone stale");
    }
}
