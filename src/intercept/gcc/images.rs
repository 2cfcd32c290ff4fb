//! Reads GCC's device images, so that the checker knows their variables and what their code calls.

use crate::checker::maps::images::{self, Image};
use crate::intercept::hook::entry_points;
use crate::plugin::cuda::ptx;
use process::loader;
use std::ffi::{CStr, c_char, c_int, c_uint};

const NVIDIA_PTX: c_int = 5;
/// In a variable's size: it is in a `link` clause, and is mapped like other data.
const LINK_BIT: usize = 1 << 63;

/// The start of the host's table.
#[repr(C)]
pub struct HostTable {
    functions: [usize; 2],
    variables: [*const [usize; 2]; 2],
}

/// The start of `nvptx_tdata`.
#[repr(C)]
struct PtxImage {
    objects: *const (*const u8, usize),
    object_count: c_uint,
    variable_names: *const *const c_char,
    variable_count: c_uint,
}

/// # Safety
/// Either `count` is 0, or so many elements are at `first`.
unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the same contract.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// # Safety
/// The arguments are those of a registration.
unsafe fn describe(version: c_uint, table: &HostTable, kind: c_int, data: *const usize) -> Image {
    let [first, end] = table.variables;
    // SAFETY: the caller's contract. From version 2 on, the image comes after its requirements.
    unsafe {
        let variables = list(first, (end as usize - first as usize) / size_of::<[usize; 2]>()).iter();
        let variables =
            variables.filter(|it| it[1] & LINK_BIT == 0 && it[1] > 0).map(|&[start, bytes]| start..start + bytes);
        let object = loader::objects().into_iter().find(|object| object.holds(std::ptr::from_ref(table) as usize));
        let mut image =
            Image { object: object.map_or(0..0, |it| it.span()), variables: variables.collect(), ..Image::default() };
        if kind != NVIDIA_PTX {
            image.side_effect = Some("GCC's code for AMD's GPUs does not show what it calls".into());
            return image;
        }
        let data = &*data.add(usize::from(version >> 16 > 1)).cast::<PtxImage>();
        let names = Vec::from_iter(
            list(data.variable_names, data.variable_count as usize).iter().map(|&name| CStr::from_ptr(name).to_bytes()),
        );
        // All of the program's code is in the objects with kernels. The others are the libraries'.
        let objects = list(data.objects, data.object_count as usize).iter().map(|&(start, bytes)| list(start, bytes));
        for object in objects.filter(|object| ptx::has(object, ".entry ") && !ptx::has(object, "__do_global_")) {
            ptx::imports(object).for_each(|name| image.note_call(&String::from_utf8_lossy(name)));
            let hidden = ptx::writable_variables(object).filter(|name| !names.contains(name));
            hidden.for_each(|name| image.note_hidden_variable(&String::from_utf8_lossy(name)));
        }
        image
    }
}

/// # Safety
/// The arguments are those of a registration.
pub unsafe fn add(version: c_uint, table: &HostTable, kind: c_int, data: *const usize) {
    // SAFETY: the same contract.
    images::add(unsafe { describe(version, table, kind, data) });
}

entry_points! {
    fn GOMP_offload_unregister_ver(call_original, _caller, version: c_uint, table: usize, kind: c_int, data: usize) -> () {
        images::note_unloaded();
        call_original()
    }
}
