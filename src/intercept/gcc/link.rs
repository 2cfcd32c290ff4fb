//! Intercepts the calls by which libgomp's plugin for NVIDIA links and loads an image, to link our device heap into it.
//!
//! The objects are held back until the link is to be completed, because the whole image decides what is changed. We then
//! link the rewritten image in a link of our own. If anything fails with that, up to loading it, libgomp's link gets the
//! objects as they were, and so do its error messages.

use super::l2_fetch;
use crate::config;
use crate::intercept::driver::{cuda, status};
use crate::intercept::hook::hooks;
use crate::plugin::DriverError;
use crate::plugin::cuda::{ERROR_UNKNOWN, JIT_INPUT_PTX, JitOption, Library, Linked, Linker, Object};
use crate::runtime::libgomp_image;
use process::Mutex;
use std::ffi::{CStr, c_uint};
use std::slice;

/// The links that libgomp has begun. Threads may link for different devices at once.
static LINKS: Mutex<Vec<Link>> = Mutex::new(Vec::new());

/// A link of libgomp's, which has not been given its objects.
struct Link {
    linker: Linker,
    state: usize,
    options: Vec<JitOption>,
    objects: Vec<Object>,
    /// Our link of the rewritten image, from when that is complete.
    ours: Option<Linked>,
}

impl Link {
    /// Takes a link out of the list, so that no lock is held while the driver works on it.
    fn take(is_wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        LINKS.lock().extract_if(.., |link| is_wanted(link)).next()
    }

    fn put_back(self) {
        LINKS.lock().push(self);
    }

    /// Gives libgomp's link its objects. From then on it is not intercepted.
    fn leave_unchanged(&self, why: &str) -> Result<(), DriverError> {
        note_unchanged(why);
        // SAFETY: libgomp has made the state, and it has not been completed.
        unsafe { self.linker.add(self.state, &self.objects) }
    }
}

/// What the plugin gets when it looks `name` up in the driver and finds it at `found`.
pub fn intercept(name: &CStr, found: usize) -> Option<usize> {
    let function = cuda::intercept(name, found)?;
    Some(replacement(name, function).or_else(|| l2_fetch::replacement(name, function)).unwrap_or(function))
}

fn note_unchanged(why: &str) {
    l2_fetch::note_image(true);
    tracing::info!(why, "an image keeps CUDA's device heap");
}

/// The driver's linker, if images are to get our heap.
fn linker_if_wanted() -> Result<Linker, String> {
    match config::get().device_heap {
        _ if process::has_sanitizer() => Err("a memory checker is to see the device's own heap".into()),
        false => Err("OMPMEM_DEVICE_HEAP is off".into()),
        true => cuda::driver().map(Library::linker),
    }
}

// The safety of every block below: the arguments are as the driver's function takes them, and libgomp keeps the device's
// context current and its log buffers alive until it destroys the link.
hooks! {
    -> u32, or ERROR_UNKNOWN;

    fn cuLinkCreate_v2(call_original, count: c_uint, names: *const u32, values: *const usize, state: *const usize) {
        // SAFETY: see above. The driver overwrites some values, so they are read first.
        let options = Vec::from_iter((0..count as usize).map(|at| unsafe { (*names.add(at), *values.add(at)) }));
        let status = call_original();
        match linker_if_wanted() {
            _ if status != 0 => {}
            // SAFETY: see above.
            Ok(linker) => Link { linker, state: unsafe { *state }, options, objects: Vec::new(), ours: None }.put_back(),
            Err(why) => note_unchanged(&why),
        }
        status
    }

    fn cuLinkAddData_v2(
        call_original, state: usize, kind: u32, data: *const u8, size: usize, name: usize, option_count: c_uint,
        names: usize, values: usize,
    ) {
        let Some(mut link) = Link::take(|link| link.state == state) else { return call_original() };
        if kind != JIT_INPUT_PTX || name != 0 || option_count != 0 {
            let added = link.leave_unchanged("it has an object that is not plain PTX");
            return added.map_or_else(status::of_cuda_error, |()| call_original());
        }
        // SAFETY: see above.
        link.objects.push(Object { ptx: unsafe { slice::from_raw_parts(data, size) }.into(), most_registers: None });
        link.put_back();
        0
    }

    fn cuLinkComplete(call_original, state: usize, cubin: *mut usize, size: *mut usize) {
        let Some(link) = Link::take(|link| link.state == state) else { return call_original() };
        let rewritten = libgomp_image::with_device_heap(&link.objects);
        // SAFETY: see above.
        match rewritten.and_then(|objects| unsafe { link.linker.link(&link.options, &objects) }) {
            Ok(ours) => {
                // SAFETY: see above.
                unsafe { (*cubin, *size) = ours.cubin };
                Link { ours: Some(ours), ..link }.put_back();
                0
            }
            Err(why) => link.leave_unchanged(&why).map_or_else(status::of_cuda_error, |()| call_original()),
        }
    }

    // A nearly full device may have room for the image, but not for our heap.
    fn cuModuleLoadData(call_original, module: *mut usize, cubin: usize) {
        let has_cubin = |link: &Link| link.ours.as_ref().is_some_and(|ours| ours.cubin.0 == cubin);
        let Some(link) = Link::take(has_cubin) else { return call_original() };
        let status = call_original();
        if status == 0 {
            tracing::info!("an image has ompmem's device heap");
            l2_fetch::note_image(libgomp_image::uses_lanes(&link.objects));
            link.put_back();
            return 0;
        }
        // SAFETY: see above.
        let load_unchanged = || unsafe {
            link.leave_unchanged(&format!("with ours, cuModuleLoadData returned {status}"))?;
            link.linker.load_module(link.linker.complete(link.state)?.0).map(|loaded| *module = loaded)
        };
        load_unchanged().map_or_else(status::of_cuda_error, |()| 0)
    }

    fn cuLinkDestroy(call_original, state: usize) {
        drop(Link::take(|link| link.state == state));
        call_original()
    }
}
