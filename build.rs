//! How the shared library is linked.

fn main() {
    // Drivers, tools and pending tasks keep pointers into the library, so `dlclose` must leave it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
