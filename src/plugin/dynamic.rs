//! Opening a driver at run time, so that one build runs with and without it, and calling its functions.

use process::loader;
use std::error::Error;
use std::ffi::{CStr, CString};
use std::mem::ManuallyDrop;

/// A library that stays loaded for the rest of the process's life.
pub enum Library {
    Opened(ManuallyDrop<libloading::Library>),
    /// It was loaded already, and the loader is busy: a constructor may be waiting for this thread.
    Found(loader::Library),
}

/// `libcuda.so` for `libcuda.so.1`.
pub fn without_version(file: &str) -> &str {
    file.split_inclusive(".so").next().unwrap_or(file)
}

/// Whether the process has this library, in any version.
pub fn is_loaded(file: &str) -> bool {
    let stem = without_version(file);
    loader::objects().iter().any(|object| object.file_starts_with(stem))
}

/// The error is the loader's own text.
pub fn open(file: &str) -> Result<Library, String> {
    let stem = without_version(file);
    if is_loaded(file)
        && CString::new(file).is_ok_and(|name| loader::keep(&name).is_none())
        && let Some(library) = loader::libraries(|library| library.file_starts_with(stem)).into_iter().next()
    {
        return Ok(Library::Found(library));
    }
    // SAFETY: a vendor's driver is written to be loaded into any process, and it is never unloaded.
    unsafe { libloading::Library::new(file) }.map(ManuallyDrop::new).map(Library::Opened).map_err(describe)
}

impl Library {
    /// # Safety
    /// `F` is the type of a pointer to the function `name`.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the caller's contract, and the library is never unloaded.
        unsafe {
            match self {
                Self::Opened(library) => library.get(name).map(|symbol| *symbol).map_err(describe),
                Self::Found(library) => {
                    library.function(name).ok_or_else(|| format!("{:?} has no function {name:?}", library.path()))
                }
            }
        }
    }
}

fn describe(error: libloading::Error) -> String {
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
            $vis unsafe fn load(library: &$crate::plugin::dynamic::Library) -> std::result::Result<Self, String> {
                let name = |name: &'static str| std::ffi::CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default();
                // SAFETY: the caller's contract.
                unsafe { Ok(Self { $($symbol: library.function(name(concat!(stringify!($symbol), "\0")))?,)* }) }
            }
        }
    };
}
pub(crate) use driver_api;

/// `call!(api.function(arguments))` calls a driver, and has `api.check` turn its status into a `Result`. `api` may be a
/// field, such as `self.api`. With `_` as the first argument, it returns what the driver wrote there. It needs an
/// `unsafe` block.
macro_rules! call {
    ($api:ident.$function:ident(_ $(, $argument:expr)*)) => {{
        let mut written = Default::default();
        $api.check(stringify!($function), ($api.$function)(&raw mut written $(, $argument)*)).map(|()| written)
    }};
    ($api:ident.$function:ident($($argument:expr),*)) => {
        $api.check(stringify!($function), ($api.$function)($($argument),*))
    };
    ($owner:ident.$field:ident.$($rest:tt)+) => {{
        let field = &$owner.$field;
        call!(field.$($rest)+)
    }};
}
pub(crate) use call;

/// A driver's text: the bytes before the first zero.
pub fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into()
}
