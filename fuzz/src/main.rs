//! libFuzzer's entry. `FUZZ_TARGET` names the target, so that one instrumented build serves all.
#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    static TARGET: std::sync::LazyLock<tripword_fuzz::Target> = std::sync::LazyLock::new(|| {
        let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET");
        tripword_fuzz::TARGETS.iter().find(|target| target.0 == name).expect("a target's name").1
    });
    TARGET(input);
});

#[cfg(not(fuzzing))]
fn main() -> Result<(), &'static str> {
    Err("run `make fuzz`, which builds this with instrumentation")
}
