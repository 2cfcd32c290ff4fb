//! Puts `libompmem.so` into the `ompmem` command, which is all that `cargo install` installs.
//!
//! - Cargo builds the shared library together with the Rust library, before the command, so nothing is built twice.
//! - The file's folder and name, and whether it exists, depend on how Cargo was run. Only the compiler's arguments
//!   show that, so this is a procedural macro, which runs inside the compiler.
//!
//! It calls nothing of ompmem's, and only the command uses it.

use proc_macro::TokenStream;
use std::path::Path;

/// The bytes of the shared library that was built with the `ompmem` crate being linked. There are
/// none where nothing is linked, as in `cargo check`.
#[proc_macro]
pub fn shared_library(_: TokenStream) -> TokenStream {
    let library = std::env::args_os().find_map(|argument| {
        let rust_library = argument.to_str()?.strip_prefix("ompmem=").filter(|path| path.ends_with(".rlib"))?;
        Path::new(rust_library).with_extension("so").canonicalize().ok()
    });
    let code = library.map_or("&[]".into(), |library| format!("::core::include_bytes!({library:?})"));
    code.parse().expect("a quoted path is a string literal")
}
