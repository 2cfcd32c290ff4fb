//! Intercepts libomptarget's OMPT events, so that the profiler sees its allocations and transfers.
//!
//! libomptarget asks libomp for the tool's callbacks. We answer in place of libomp, so the program's one place for a
//! tool stays free, and libomp does none of the work that it does for a tool. If there is a tool, it still gets its events.

use crate::directive::current;
use crate::intercept::hook::guarded;
use crate::profiler::operations::{Recording, RuntimeOp};
use crate::profiler::{self, blind_spots};
use crate::runtime::tool::{self, Connector};
use crate::runtime::{self, Description};
use collector::record::{Kind, flag};
use ompt::runtime::callback::{TARGET, TARGET_DATA_OP, TARGET_DATA_OP_EMI, TARGET_EMI};
use ompt::runtime::data_op::{ALLOC, DELETE, TRANSFER_FROM_DEVICE, TRANSFER_TO_DEVICE};
use ompt::runtime::{GetCallback, scope};
use process::loader::{self, Library};
use process::stack;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// `llvm::sys::DynamicLibrary::getPermanentLibrary`.
const OPEN: &CStr =
    c"_ZN4llvm3sys14DynamicLibrary19getPermanentLibraryEPKcPNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

const CONNECT: &CStr = c"ompt_libomp_connect";

thread_local! {
    static RECORDING: Cell<Option<Recording>> = const { Cell::new(None) };
}

static ORIGINAL_OPEN: AtomicUsize = AtomicUsize::new(0);
static ORIGINAL_CONNECT: AtomicUsize = AtomicUsize::new(0);
static ORIGINAL_INITIALIZE: AtomicUsize = AtomicUsize::new(0);
/// libomp's `ompt_function_lookup_t`, if it has a tool.
static TOOLS_LOOKUP: AtomicUsize = AtomicUsize::new(0);
/// That tool's callbacks, by their events.
static TOOLS_CALLBACKS: [AtomicUsize; TARGET_DATA_OP_EMI as usize + 1] = [const { AtomicUsize::new(0) }; _];

/// 0 if there is none.
fn tools_callback(event: c_int) -> usize {
    TOOLS_CALLBACKS[event as usize].load(SeqCst)
}

type Open = unsafe extern "C" fn(*const c_char, usize) -> usize;
type Connect = unsafe extern "C" fn(*mut Connector);
type Lookup = unsafe extern "C" fn(*const c_char) -> usize;
type Initialize = unsafe extern "C" fn(Lookup, c_int, *mut c_void) -> c_int;

/// Lets libomptarget find libomp also where that has another name, as Debian's has without its development package.
pub fn prepare(libomptarget: &Library) {
    unsafe extern "C" fn open(name: *const c_char, message: usize) -> usize {
        // SAFETY: this is the call that libomptarget meant to make, and then the same with another C string.
        unsafe {
            let original = loader::function_at::<Open>(ORIGINAL_OPEN.load(SeqCst));
            let library = original(name, message);
            let is_libomp = !name.is_null() && CStr::from_ptr(name) == tool::NAME;
            let hidden = is_libomp.then(|| guarded(tool::hidden_libomp)).flatten().flatten();
            hidden.map_or(library, |path| original(path.as_ptr(), message))
        }
    }
    // ROCm's is linked with the function.
    let is_linked = libomptarget.imports(|name| name.as_bytes() == CONNECT.to_bytes());
    let linked = is_linked.then(|| loader::definition_without_us(CONNECT, libomptarget.span().start));
    if let Some(hook) = linked.flatten().and_then(|original| replacement(CONNECT, original)) {
        // SAFETY: the function replaces the one that is named, and images are registered one at a time.
        unsafe { libomptarget.redirect(CONNECT, hook) };
    }
    if let Some(original) = libomptarget.reached_from_here(OPEN) {
        ORIGINAL_OPEN.store(original, SeqCst);
        // SAFETY: the function replaces the one that is named, and images are registered one at a time.
        unsafe { libomptarget.redirect(OPEN, open as Open as usize) };
    }
}

/// What libomptarget gets when it looks `name` up and finds it at `found`.
pub fn replacement(name: &CStr, found: usize) -> Option<usize> {
    (name == CONNECT && profiler::is_on()).then(|| {
        ORIGINAL_CONNECT.store(found, SeqCst);
        connect as Connect as usize
    })
}

/// Replaces `ompt_libomp_connect`. libomptarget gets our look-up function, whether or not libomp has a tool.
unsafe extern "C" fn connect(connector: *mut Connector) {
    unsafe extern "C" fn initialize(tools: Lookup, host: c_int, data: *mut c_void) -> c_int {
        TOOLS_LOOKUP.store(tools as usize, SeqCst);
        // SAFETY: it is libomptarget's initializer, and `look_up` does what libomp's function does.
        unsafe { loader::function_at::<Initialize>(ORIGINAL_INITIALIZE.load(SeqCst))(look_up, host, data) }
    }
    // SAFETY: libomptarget passes a connector that lasts, and the one that libomp gets is never freed.
    guarded(|| unsafe {
        let is_first = ORIGINAL_INITIALIZE.swap((*connector).initialize as usize, SeqCst) == 0;
        if tool::is_reached_by_libomptarget() {
            let ours =
                Connector { initialize: loader::function_at(initialize as Initialize as usize), ..connector.read() };
            loader::function_at::<Connect>(ORIGINAL_CONNECT.load(SeqCst))(Box::into_raw(Box::new(ours)));
        }
        if is_first && TOOLS_LOOKUP.load(SeqCst) == 0 {
            let initialize = loader::function_at::<Initialize>(ORIGINAL_INITIALIZE.load(SeqCst));
            initialize(look_up, 0, (&raw mut (*connector).data).cast());
        }
        blind_spots::note_watched(Description::LIBOMPTARGET.name);
    });
}

/// # Safety
/// `name` is a C string.
unsafe fn tools_function(name: *const c_char) -> Option<usize> {
    // SAFETY: it is libomp's function, which takes any name.
    Some(TOOLS_LOOKUP.load(SeqCst)).filter(|&it| it != 0).map(|it| unsafe { loader::function_at::<Lookup>(it)(name) })
}

unsafe extern "C" fn look_up(name: *const c_char) -> usize {
    extern "C" fn no_data() -> usize {
        0
    }
    // SAFETY: libomptarget passes a C string.
    match unsafe { (CStr::from_ptr(name).to_bytes(), tools_function(name)) } {
        (b"ompt_get_callback", _) => get_callback as unsafe extern "C" fn(_, _) -> _ as usize,
        (_, Some(function)) => function,
        // ROCm 6 asserts that it has found the last one.
        (b"ompt_get_task_data" | b"ompt_get_target_task_data" | b"ompt_set_frame_enter", None) => {
            no_data as extern "C" fn() -> _ as usize
        }
        _ => 0,
    }
}

unsafe extern "C" fn get_callback(event: c_int, result: *mut usize) -> c_int {
    let mut tools = 0usize;
    // SAFETY: it is libomp's `ompt_get_callback`, and libomptarget passes room for a function.
    unsafe {
        if let Some(get) = tools_function(c"ompt_get_callback".as_ptr()).filter(|&get| get != 0) {
            loader::function_at::<GetCallback>(get)(event as _, (&raw mut tools).cast());
        }
        if let Some(place) = TOOLS_CALLBACKS.get(event as usize) {
            place.store(tools, SeqCst);
        }
        let callback = match event {
            TARGET_DATA_OP_EMI => on_data_op as DataOpEmi as usize,
            TARGET if tools != 0 => on_target as Target as usize,
            TARGET_EMI if tools != 0 => on_target_emi as TargetEmi as usize,
            _ => tools,
        };
        if callback != 0 {
            result.write(callback);
        }
        (callback != 0).into()
    }
}

type Target = unsafe extern "C" fn(c_int, c_int, c_int, usize, u64, usize);
type TargetEmi = unsafe extern "C" fn(c_int, c_int, c_int, usize, usize, usize, usize);
type DataOp = unsafe extern "C" fn(u64, u64, c_int, usize, c_int, usize, c_int, usize, usize);
type DataOpEmi =
    unsafe extern "C" fn(c_int, usize, *mut u64, *mut u64, c_int, usize, c_int, usize, c_int, usize, usize);

/// The return address for a tool's event. libomptarget gives that of its caller, which is our hook.
fn program_code(code: usize) -> usize {
    // Some of its entry points call others, and have noted their own callers.
    let caller = current::get().map(|directive| directive.site.caller);
    caller.filter(|&caller| code != 0 && !runtime::is_call_from_offload_runtime(caller)).unwrap_or(code)
}

unsafe extern "C" fn on_target(kind: c_int, endpoint: c_int, device: c_int, task: usize, id: u64, code: usize) {
    // SAFETY: it is the tool's callback for this event.
    unsafe {
        loader::function_at::<Target>(tools_callback(TARGET))(kind, endpoint, device, task, id, program_code(code))
    }
}

unsafe extern "C" fn on_target_emi(
    kind: c_int,
    endpoint: c_int,
    device: c_int,
    task: usize,
    target_task: usize,
    data: usize,
    code: usize,
) {
    // SAFETY: it is the tool's callback for this event.
    unsafe {
        let callback = loader::function_at::<TargetEmi>(tools_callback(TARGET_EMI));
        callback(kind, endpoint, device, task, target_task, data, program_code(code));
    }
}

unsafe extern "C" fn on_data_op(
    endpoint: c_int,
    task: usize,
    target: *mut u64,
    id: *mut u64,
    op: c_int,
    source: usize,
    from: c_int,
    destination: usize,
    to: c_int,
    bytes: usize,
    code: usize,
) {
    /// Far above libomptarget's own numbers.
    static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 62);
    if endpoint != scope::BEGIN {
        process::contain_panic(|| {
            RECORDING.take().map(|recording| recording.end(destination, op != ALLOC || destination != 0))
        });
    }
    // SAFETY: these are the tool's callbacks for this event, which libomptarget would call so.
    unsafe {
        let (emi, without_emi) = (tools_callback(TARGET_DATA_OP_EMI), tools_callback(TARGET_DATA_OP));
        if emi != 0 {
            let callback = loader::function_at::<DataOpEmi>(emi);
            callback(endpoint, task, target, id, op, source, from, destination, to, bytes, program_code(code));
        } else if without_emi != 0 && endpoint == scope::BEGIN {
            *id = NEXT_ID.fetch_add(1, SeqCst);
            let callback = loader::function_at::<DataOp>(without_emi);
            callback(*target, *id, op, source, from, destination, to, bytes, program_code(code));
        }
    }
    if endpoint == scope::BEGIN {
        process::contain_panic(|| {
            let operation = match op {
                ALLOC if source == 0 && current::get().is_none() => allocation(to, bytes),
                ALLOC => RuntimeOp::new(Kind::Map, to, source, 0, bytes),
                TRANSFER_TO_DEVICE => RuntimeOp::new(Kind::Upload, to, source, destination, bytes),
                TRANSFER_FROM_DEVICE => RuntimeOp::new(Kind::Download, from, destination, source, bytes),
                DELETE => RuntimeOp::new(Kind::Unmap, from, 0, source, 0),
                _ => return,
            };
            RECORDING.set(operation.begin());
        });
    }
}

/// The device on which libomptarget is allocating for the program on this thread, and the bytes.
pub fn allocation_under_way() -> Option<(i32, usize)> {
    let op = RECORDING.get()?.op;
    (matches!(op.kind, Kind::Map | Kind::Alloc) && op.device >= 0).then_some((op.device, op.bytes as usize))
}

/// Whether libomptarget gives us its events. One that is built without OMPT does not.
pub fn are_received() -> bool {
    ORIGINAL_INITIALIZE.load(SeqCst) != 0
}

/// An allocation outside a directive. The event does not say whether it is of pinned memory, so the stack is searched.
fn allocation(device: c_int, bytes: usize) -> RuntimeOp {
    let mut operation = RuntimeOp::new(Kind::Alloc, device, 0, 0, bytes);
    let pinning = runtime::llvm_offload().and_then(|runtime| runtime.library.address(c"llvm_omp_target_alloc_host"));
    let mut frames = 0..32;
    stack::walk(|frame| {
        operation.op.flags |= if Some(frame.function()) == pinning { flag::PINNED } else { 0 };
        frames.next().is_some()
    });
    operation
}
