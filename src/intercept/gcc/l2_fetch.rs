//! Lets a miss of an NVIDIA GPU's L2 cache fetch 128 bytes instead of 64, unless a kernel could lose much by it.
//!
//! Outside `simd` loops, each of GCC's threads reads its part of an array a word at a time and waits out every miss. So
//! fewer misses make it faster. But a kernel whose lanes gather scattered words is limited by bandwidth, and gets up
//! to 60% slower. The size is a hint for the whole context, and changes no result.

use crate::intercept::driver::wrappers;
use crate::intercept::hook::hooks;
use crate::plugin::cuda::{ERROR_UNKNOWN, Library};
use process::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

const DEFAULT_BYTES: usize = 64;
const LINE_BYTES: usize = 128;
/// A program that only sets its data up in regions, and leaves the work to a library, has fewer.
const REGIONS_BEFORE: u32 = 100;

static HAS_IMAGE_WITH_LANES: AtomicBool = AtomicBool::new(false);

/// The contexts that have loaded an image without `simd` loops.
static CONTEXTS: Mutex<Vec<Context>> = Mutex::new(Vec::new());

struct Context {
    handle: usize,
    regions: u32,
    is_widened: bool,
}

/// libgomp is loading an image into the current context. It `may_use_lanes` unless we know that it does not.
pub fn note_image(may_use_lanes: bool) {
    HAS_IMAGE_WITH_LANES.fetch_or(may_use_lanes, SeqCst);
    let Some(driver) = Library::opened() else { return };
    if may_use_lanes {
        return adjust(driver);
    }
    let (handle, mut contexts) = (driver.current_context(), CONTEXTS.lock());
    if contexts.iter().all(|it| it.handle != handle) {
        contexts.push(Context { handle, regions: 0, is_widened: false });
    }
}

/// Gives the current context the size that suits it now. A size that the program has chosen stays.
fn adjust(driver: Library) {
    let (handle, mut contexts) = (driver.current_context(), CONTEXTS.lock());
    let Some(context) = contexts.iter_mut().find(|it| it.handle == handle) else { return };
    let suits_all = !HAS_IMAGE_WITH_LANES.load(SeqCst) && !wrappers::has_seen_other_kernels();
    context.regions = context.regions.saturating_add(1);
    // A hint that the driver refuses is no fault.
    if suits_all && context.regions == REGIONS_BEFORE {
        context.is_widened = driver.replace_l2_fetch_size(DEFAULT_BYTES, LINE_BYTES).unwrap_or(false);
    } else if !suits_all && std::mem::take(&mut context.is_widened) {
        _ = driver.replace_l2_fetch_size(LINE_BYTES, DEFAULT_BYTES);
    }
}

hooks! {
    -> u32, or ERROR_UNKNOWN;

    // libgomp ends each region's kernel with this. A change of the size then has no kernel to wait for.
    fn cuCtxSynchronize(call_original) {
        let status = call_original();
        if let Some(driver) = Library::opened().filter(|_| status == 0) {
            adjust(driver);
        }
        status
    }
}
