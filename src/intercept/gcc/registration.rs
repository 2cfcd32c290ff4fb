//! The function by which code with regions gives its device image to libgomp. We export it, and pass each call on.
//!
//! A constructor calls it before any of that code runs. So it shows us a libgomp that `dlopen` has brought, as for a
//! Python extension, before that loads its plugins.

use super::{images, plugins};
use crate::checker::maps;
use crate::intercept::hook::guarded;
use crate::intercept::{connect, profiling};
use crate::runtime;
use process::loader;
use std::ffi::{CStr, c_int, c_uint};

const NAME: &CStr = c"GOMP_offload_register_ver";

type Register = unsafe extern "C" fn(c_uint, &images::HostTable, c_int, *const usize);

#[unsafe(no_mangle)]
unsafe extern "C" fn GOMP_offload_register_ver(
    version: c_uint,
    table: &images::HostTable,
    kind: c_int,
    data: *const usize,
) {
    // The process may have several copies of libgomp. The table is in the code that the image belongs to.
    let find = || loader::definition_without_us(NAME, std::ptr::from_ref(table) as usize);
    // Code may also get libgomp through another library.
    let of_any =
        || loader::libraries(|library| library.file_starts_with("libgomp")).iter().find_map(|it| it.address(NAME));
    let Some(original) = guarded(|| find().or_else(of_any)).flatten() else { return };
    guarded(|| {
        connect();
        runtime::search_first_at(original);
        let Some(libgomp) = runtime::gcc_or_vendor_offload().filter(|it| it.library.holds(original)) else { return };
        plugins::redirect(&libgomp.library);
        profiling::for_new_code();
        if maps::directives::are_checked() {
            // SAFETY: these are the arguments of a registration.
            unsafe { images::add(version, table, kind, data) };
        }
    });
    // SAFETY: it is the call that the constructor meant to make.
    unsafe { loader::function_at::<Register>(original)(version, table, kind, data) }
}
