//! Gives the shared library its versioned name.

fn main() {
    // Before 1.0, each minor version is an ABI of its own.
    let abi = concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));
    let argument = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("macos") => format!("-install_name,@rpath/libtripword.{abi}.dylib"),
        // `nodelete`: a fleet's worker and the fork handler outlive a `dlclose`.
        _ => format!("-soname,libtripword.so.{abi},-z,nodelete"),
    };
    println!("cargo::rustc-link-arg-cdylib=-Wl,{argument}");
    println!("cargo::rerun-if-changed=build.rs");
}
