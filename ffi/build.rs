//! Gives the shared library its versioned name.

/// Raise it when a program that is already built could not use the new library. New functions and
/// constants, and new fields at the end of a struct that is passed with its size, leave it alone.
const ABI: u32 = 1;

fn main() {
    let argument = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("macos") => format!("-install_name,@rpath/libtripword.{ABI}.dylib"),
        // `nodelete`: a fleet's worker and the fork handler outlive a `dlclose`.
        _ => format!("-soname,libtripword.so.{ABI},-z,nodelete"),
    };
    println!("cargo::rustc-link-arg-cdylib=-Wl,{argument}");
    println!("cargo::rerun-if-changed=build.rs");
}
