//! Intercepts the driver calls of a runtime or plugin that is linked with its driver, and so looks nothing up.
//!
//! ROCm's libomptarget is built so, and so are GCC's plugin with `--with-cuda-driver` and LLVM's without
//! `LIBOMPTARGET_DLOPEN_PLUGINS`.

use crate::intercept::hook::Replace;
use process::loader::{self, Library};

/// Sends the calls that `runtime` makes of the driver whose file's name starts with `driver` to what `replace` gives for
/// each function. Returns whether it has any such calls.
///
/// # Safety
/// Each replacement can stand for its function, and no other thread is redirecting the runtime's calls.
pub unsafe fn redirect(runtime: &Library, driver: &str, replace: Replace) -> Result<bool, String> {
    let Some(driver) = loader::libraries(|library| library.file_starts_with(driver)).into_iter().next() else {
        return Ok(false);
    };
    // A tool that replaces a driver's function is to see the runtime's calls, which the cache would take from it.
    let imports =
        runtime.imports_from(&driver).map_err(|name| format!("another library replaces {}", name.to_string_lossy()))?;
    for (name, function) in &imports {
        if let Some(hook) = replace(name, *function).filter(|hook| hook != function) {
            // SAFETY: the caller's contract.
            unsafe { runtime.redirect(name, hook) };
        }
    }
    Ok(!imports.is_empty())
}
