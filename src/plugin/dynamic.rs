//! Drivers that are opened at run time, so that one build runs with and without them.

use libloading::Library;
use std::error::Error;

/// Opens a library for the rest of the process's life. The error is the loader's own text.
pub fn open(file: &str) -> Result<&'static Library, String> {
    // SAFETY: a vendor's driver is written to be loaded into any process, and it is never unloaded.
    let library = unsafe { Library::new(file) }.map_err(describe)?;
    Ok(Box::leak(Box::new(library)))
}

pub fn describe(error: libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// Declares a struct of a driver's functions, each field named after its symbol, and `load`.
macro_rules! driver_api {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $(fn $symbol:ident($($argument:ty),* $(,)?) -> $status:ty;)* }) => {
        $(#[$meta])*
        #[allow(non_snake_case, reason = "the vendor's names")]
        $vis struct $name {
            $(pub $symbol: unsafe extern "C" fn($($argument),*) -> $status,)*
        }

        impl $name {
            /// # Safety
            /// The library's functions have the declared types.
            $vis unsafe fn load(library: &'static libloading::Library) -> std::result::Result<Self, String> {
                // SAFETY: the caller's contract, and the library is never unloaded.
                unsafe {
                    Ok(Self {
                        $($symbol: *library
                            .get(concat!(stringify!($symbol), "\0"))
                            .map_err($crate::plugin::dynamic::describe)?,)*
                    })
                }
            }
        }
    };
}
pub(crate) use driver_api;
