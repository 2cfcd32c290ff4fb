//! Wrappers for any of a driver's functions, whatever its arguments are.
//!
//! A driver has several versions of a function, and `cuGetProcAddress` gives them all under one name. So a wrapper is
//! not declared for a name. It is one of a fixed number, and is bound to a function when that is first looked up.

use super::functions::{self, Purpose};
use super::status;
use crate::checker::maps;
use crate::intercept::hook::{guarded, sixteen_each};
use crate::manager::external_frees::{self, Free};
use crate::memory::other_libraries::{self, Layer};
use crate::memory::{self, interceptor};
use crate::plugin::{cuda, rocr};
use process::loader;
use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// The most arguments that a wrapped function takes.
const ARGUMENTS: usize = 12;
const COUNT: usize = 192;

/// For each wrapper, the address of its function with the purpose in the highest byte; or 0.
static BOUND: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];
const PURPOSE_SHIFT: u32 = usize::BITS - u8::BITS;

static HAS_SEEN_OTHER_KERNELS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_RUNTIMES_LAUNCH: Cell<bool> = const { Cell::new(false) };
}

type Function =
    unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> u32;

/// On x86-64 and AArch64, each integer or pointer takes one register or one word of the caller's stack. So it passes a
/// shorter list on unchanged. The further words are the caller's too, and the function ignores them.
#[rustfmt::skip]
unsafe extern "C" fn wrapper<const INDEX: usize>(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize, l: usize,
) -> u32 {
    // SAFETY: it is given out only once it is bound, and then gets the arguments of that function.
    unsafe { dispatch(BOUND[INDEX].load(Acquire), &[a, b, c, d, e, f, g, h, i, j, k, l]) }
}

static WRAPPERS: [[Function; 16]; COUNT / 16] = sixteen_each!(wrapper as Function; 0 1 2 3 4 5 6 7 8 9 10 11);

/// The wrapper for `function`. If that is such a wrapper already, or none is left, it is the function itself.
pub fn wrap(function: usize, purpose: Purpose) -> usize {
    let binding = function | (purpose as usize) << PURPOSE_SHIFT;
    for (bound, &wrapper) in BOUND.iter().zip(WRAPPERS.as_flattened()) {
        let held = bound.compare_exchange(0, binding, SeqCst, SeqCst).err().unwrap_or(binding);
        if held == binding || wrapper as usize == function && held >> PURPOSE_SHIFT == purpose as usize {
            return wrapper as usize;
        }
    }
    function
}

/// What a caller gets for the driver's function `name`, which is at `found`.
pub fn for_name(name: &CStr, found: usize) -> usize {
    functions::purpose(name).map_or(found, |purpose| wrap(found, purpose))
}

/// Whether a function may have been given out without its wrapper.
#[inline]
pub fn are_all_in_use() -> bool {
    BOUND[COUNT - 1].load(Acquire) != 0
}

/// Makes an OpenMP runtime's call that launches a kernel in CUDA.
#[inline]
pub fn as_runtimes_launch(launch: impl FnOnce() -> u32) -> u32 {
    IS_RUNTIMES_LAUNCH.set(true);
    let status = launch();
    IS_RUNTIMES_LAUNCH.set(false);
    status
}

/// Whether any other code has launched one.
#[inline]
pub fn has_seen_other_kernels() -> bool {
    HAS_SEEN_OTHER_KERNELS.load(Acquire)
}

/// Why the checker cannot undo what happens on a GPU during a region.
pub fn obstacle_to_trials() -> Option<&'static str> {
    has_seen_other_kernels().then_some("another library launches kernels")
}

/// # Safety
/// `binding` is from [`BOUND`], and the arguments start with those of its function.
#[inline(never)]
unsafe fn dispatch(binding: usize, arguments: &[usize; ARGUMENTS]) -> u32 {
    // SAFETY: the caller's contract, and `wrap` has put a purpose there.
    let (function, purpose) = unsafe {
        let purpose = std::mem::transmute::<u8, Purpose>((binding >> PURPOSE_SHIFT) as u8);
        (loader::function_at::<Function>(binding & (usize::MAX >> u8::BITS)), purpose)
    };
    let &[a, b, c, d, e, f, g, h, i, j, k, l] = arguments;
    // SAFETY: it is the call that the caller meant to make.
    let call = || unsafe { function(a, b, c, d, e, f, g, h, i, j, k, l) };
    if interceptor::is_own_call() && purpose != Purpose::UsesMemory {
        return call();
    }
    let allocate = |layer, out_of_memory| match call() {
        status if status != out_of_memory => status,
        status => guarded(|| other_libraries::retry_with_room(layer, status, call)).unwrap_or(status),
    };
    let count = |layer| {
        guarded(|| other_libraries::before_query(layer));
        call()
    };
    let free = |refusal| match guarded(|| external_frees::before_free(a)) {
        Some(Free::Done) => 0,
        Some(Free::Refuse) => refusal,
        Some(Free::PassOn) | None => call(),
    };
    let end = |context| guarded(|| external_frees::around_end_of_context(context, call)).unwrap_or(cuda::ERROR_UNKNOWN);
    match purpose {
        Purpose::Allocates => allocate(Layer::Top, cuda::ERROR_OUT_OF_MEMORY),
        Purpose::Launches => {
            if !has_seen_other_kernels() && !IS_RUNTIMES_LAUNCH.get() {
                HAS_SEEN_OTHER_KERNELS.store(true, SeqCst);
            }
            allocate(Layer::Top, cuda::ERROR_OUT_OF_MEMORY)
        }
        Purpose::AllocatesInHsa => allocate(Layer::BelowHip, rocr::api::ERROR_OUT_OF_RESOURCES),
        Purpose::AllocatesBlock => {
            let status = allocate(Layer::Top, cuda::ERROR_OUT_OF_MEMORY);
            if status == 0 {
                // SAFETY: the first argument is where the driver has put the address, and the second is the size.
                guarded(|| unsafe { other_libraries::zero_new_block((a as *const usize).read(), b) });
            }
            status
        }
        Purpose::QueriesFreeMemory => count(Layer::Top),
        Purpose::DescribesHsaAgent if b as u32 == rocr::api::AGENT_MEMORY_AVAIL => count(Layer::BelowHip),
        Purpose::DescribesHsaAgent => call(),
        Purpose::Frees => free(cuda::ERROR_INVALID_VALUE),
        Purpose::FreesInHsa => free(rocr::api::ERROR_INVALID_ALLOCATION),
        Purpose::DestroysContext => end(Some(a)),
        Purpose::ResetsDevice => end(None),
        Purpose::LooksUp => {
            let status = call();
            if status == 0 {
                // SAFETY: in every version, these two are a C string and the place where the driver has put the function.
                guarded(|| unsafe { wrap_in_place(CStr::from_ptr(a as *const c_char), &mut *(b as *mut usize)) });
            }
            status
        }
        Purpose::PinsHostMemory => {
            guarded(|| maps::host_access::before_call(a..a.saturating_add(b), false, true, 0));
            call()
        }
        Purpose::UsesMemory => match guarded(memory::finish_zeroing).map_or(cuda::ERROR_UNKNOWN, status::for_cuda) {
            0 => call(),
            failure => failure,
        },
    }
}

fn wrap_in_place(name: &CStr, function: &mut usize) {
    if *function != 0 {
        *function = for_name(name, *function);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapper_passes_every_argument_on_and_is_made_once() {
        type Launch = extern "C" fn(u8, u32, usize, u32, u32, u32, u32, u32, u32, usize, u32) -> u32;
        #[rustfmt::skip]
        extern "C" fn launch(a: u8, b: u32, c: usize, d: u32, e: u32, f: u32, g: u32, h: u32, i: u32, j: usize, k: u32) -> u32 {
            [a.into(), b, c as u32, d, e, f, g, h, i, j as u32, k].iter().zip(1..).filter(|&(&got, sent)| got == sent).count() as u32
        }
        let original = launch as Launch as usize;
        let wrapped = wrap(original, Purpose::Allocates);
        assert!(wrapped != original && [original, wrapped].map(|it| wrap(it, Purpose::Allocates)) == [wrapped; 2]);
        // SAFETY: it wraps a function of that type.
        assert_eq!(unsafe { loader::function_at::<Launch>(wrapped) }(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11), 11);
    }
}
