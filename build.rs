//! How the shared library is linked.

use std::path::PathBuf;

/// The number changes only if a program linked against an earlier release would no longer work.
const SONAME: &str = "libompmem.so.0";

fn main() {
    // Drivers, tools and pending tasks keep pointers into the library, so `dlclose` must leave it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Not `-cdylib`, which Cargo passes on to the shared libraries of crates that depend on this one.
    println!("cargo::rustc-link-arg=-Wl,-soname,{SONAME}");
    println!("cargo::rerun-if-changed=build.rs");

    // Programs ask for the soname, so it must exist wherever Cargo leaves the library.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let profile = out.ancestors().find(|folder| folder.ends_with("build")).and_then(|build| build.parent());
    if let Some(profile) = profile.filter(|_| option_env!("CARGO_PRIMARY_PACKAGE").is_some()) {
        for link in [profile.join(SONAME), profile.join("deps").join(SONAME)] {
            if let (false, Err(error)) = (link.is_symlink(), std::os::unix::fs::symlink("libompmem.so", &link)) {
                println!("cargo::warning=cannot make {}: {error}", link.display());
            }
        }
    }
}
