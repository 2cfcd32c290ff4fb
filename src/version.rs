//! The library's version.

/// The major, minor and patch numbers of this release.
///
/// ```
/// assert!(ompmem::version() >= (0, 2, 0));
/// ```
pub const fn version() -> (u16, u16, u16) {
    const fn number(digits: &str) -> u16 {
        match u16::from_str_radix(digits, 10) {
            Ok(number) => number,
            Err(_) => panic!("a part of the version in Cargo.toml is too large"),
        }
    }
    const {
        (
            number(env!("CARGO_PKG_VERSION_MAJOR")),
            number(env!("CARGO_PKG_VERSION_MINOR")),
            number(env!("CARGO_PKG_VERSION_PATCH")),
        )
    }
}
