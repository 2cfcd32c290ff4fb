//! Rewrites GCC's image for an NVIDIA GPU, so that libgomp's allocations on the device come from our device heap.
//!
//! An image is a list of PTX objects: the program's, and those that it needs of libgomp and of the C library, newlib.
//! libgomp allocates with `gomp_malloc` and its siblings, which call newlib, which calls CUDA's `malloc`. That takes
//! several hundred microseconds when all teams of a region call it at once. The heap is `plugin/gpu/kernels/heap.cpp`.
//!
//! | Object | Change |
//! |---|---|
//! | libgomp's `alloc.c` | Its functions allocate from our heap |
//! | Its callers, unless their blocks end with the kernel | They call a copy of it that is as before |
//! | newlib's `free.c` and `realloc.c` | They are renamed. Ours take their place, and call them for blocks of CUDA's |
//! | libgomp's `bar.c` and `team.c` | They have fewer fences: see `libgomp_barriers.rs` |
//! | All others, the program's among them | None. So the driver finds their compiled code in its cache |
//!
//! Each image has a heap of its own, so a block of ours must not reach another image's `free`. One that ends with its
//! kernel cannot.

use super::libgomp_barriers::{with_hardware_barrier, with_quick_team_exit, with_team_fences};
use crate::plugin::cuda::{Object, ptx};

const HEAP: &str = concat!(include_str!("../plugin/gpu/kernels/heap.ptx"), "\0");

/// libgomp derives the number of teams from a kernel's registers, which are the most that any function it may call
/// uses. No kernel that calls a function gets fewer than this, so the heap's functions cannot raise the number.
const HEAP_REGISTERS: usize = 24;

/// What `alloc.c` defines.
const ALLOCATORS: [&str; 5] =
    ["gomp_malloc", "gomp_malloc_cleared", "gomp_realloc", "gomp_aligned_alloc", "gomp_aligned_free"];

/// A function from each of libgomp's objects that allocates only for teams, work shares and tasks. The others may keep
/// a block beyond the kernel, as `omp_init_allocator` does.
const ALLOCATE_FOR_ONE_KERNEL: [&str; 7] = [
    "gomp_new_team",
    "gomp_init_work_share",
    "GOMP_task",
    "GOMP_loop_start",
    "GOMP_loop_ull_start",
    "GOMP_sections_start",
    "gomp_doacross_init",
];

/// libgomp's functions after which a barrier may have tasks to run, or be cancelled.
const INVOLVE_BARRIERS: [&str; 6] = [
    "GOMP_task",
    "GOMP_taskloop",
    "GOMP_taskloop_ull",
    "GOMP_taskwait_depend_nowait",
    "gomp_create_target_task",
    "GOMP_cancel",
];

/// newlib's functions, each with one that it calls. Each is alone in its object, unless the program has its own.
const NEWLIB: [(&str, &str); 4] = [
    ("__nvptx_malloc", "malloc"),
    ("calloc", "__nvptx_malloc"),
    ("__nvptx_free", "free"),
    ("__nvptx_realloc", "__nvptx_malloc"),
];

/// Those of them that the heap defines too.
const REPLACED: [&str; 2] = ["__nvptx_free", "__nvptx_realloc"];

/// How an object declares the variable that tells the heap whether a warp is in a `simd` loop.
const SIMD_STATE: &str = ".extern .shared .u32 __nvptx_uni[32];";

/// An object with the functions that it exports and imports.
struct Parsed<'a> {
    ptx: &'a [u8],
    exports: Vec<&'a [u8]>,
    imports: Vec<&'a [u8]>,
}

impl Parsed<'_> {
    fn exports_any(&self, names: &[&str]) -> bool {
        self.exports.iter().any(|name| is_among(name, names))
    }

    fn exports_only(&self, names: &[&str]) -> bool {
        !self.exports.is_empty() && self.exports.iter().all(|name| is_among(name, names))
    }

    fn imports_any(&self, names: &[&str]) -> bool {
        self.imports.iter().any(|name| is_among(name, names))
    }

    /// Whether it is a barrier that emulates a futex with a mutex, and calls nothing that we do not know. From GCC 13 on,
    /// the barrier is the GPU's own `bar.red`.
    fn is_futex_barrier(&self) -> bool {
        let is_barriers = |name: &&[u8]| name.starts_with(b"gomp_barrier_") || name.starts_with(b"gomp_team_barrier_");
        self.exports_any(&["gomp_team_barrier_wait_end"])
            && self.exports.iter().all(is_barriers)
            && self.imports.iter().all(|name| is_among(name, &["abort", "gomp_barrier_handle_tasks"]))
            && ptx::has(self.ptx, "atom.exch")
            && !ptx::has(self.ptx, "bar.red")
    }

    /// The object with `names` changed to those under which the unchanged functions are linked.
    fn with_originals(&self, names: &[&str]) -> Vec<u8> {
        ptx::rename(self.ptx, |name| names.contains(&name).then(|| format!("ompmem_original_{name}")))
    }
}

fn is_among(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|it| it.as_bytes() == name)
}

/// The objects to link in place of the image's. The error says why the image is to be linked as it is.
pub fn with_device_heap(image: &[Object]) -> Result<Vec<Object>, String> {
    let objects = Vec::from_iter(image.iter().map(|Object { ptx, .. }| Parsed {
        ptx,
        exports: ptx::exports(ptx).collect(),
        imports: ptx::imports(ptx).collect(),
    }));
    recognise(&objects)?;
    let is_other_caller = |it: &Parsed| it.imports_any(&ALLOCATORS) && !it.exports_any(&ALLOCATE_FOR_ONE_KERNEL);
    let from_heap = |name: &str| match name {
        "__nvptx_malloc" => Some("ompmem_malloc".into()),
        "calloc" => Some("ompmem_calloc".into()),
        _ => None,
    };
    let has_plain_barriers = !objects.iter().any(|it| it.imports_any(&INVOLVE_BARRIERS));
    let mut texts = Vec::new();
    for object in &objects {
        if object.exports_any(&ALLOCATORS) {
            texts.push(ptx::rename(object.ptx, from_heap));
            texts.extend(objects.iter().any(is_other_caller).then(|| object.with_originals(&ALLOCATORS)));
        } else if let Some(&name) = REPLACED.iter().find(|&&name| object.exports_any(&[name])) {
            texts.push(object.with_originals(&[name]));
        } else if is_other_caller(object) {
            texts.push(object.with_originals(&ALLOCATORS));
        } else if object.exports_any(&["gomp_team_barrier_wait_final"]) {
            let fenced = if object.is_futex_barrier() { with_team_fences(object.ptx) } else { object.ptx.into() };
            texts.push(if has_plain_barriers { with_hardware_barrier(&fenced) } else { fenced });
        } else if object.exports_any(&["gomp_nvptx_main"]) {
            texts.push(with_quick_team_exit(object.ptx));
        } else {
            texts.push(object.ptx.into());
        }
    }
    let heap = Object { ptx: HEAP.into(), most_registers: Some(HEAP_REGISTERS) };
    Ok(texts.into_iter().map(|ptx| Object { ptx, most_registers: None }).chain([heap]).collect())
}

/// Whether an image for OpenMP has a `simd` loop in which each lane of a warp does an iteration of its own.
pub fn uses_lanes(image: &[Object]) -> bool {
    // Such a loop has a stack for each lane.
    image.iter().any(|object| ptx::has(&object.ptx, "%simtstack_ar"))
}

/// Checks that the image allocates in the way that the top of this file describes.
fn recognise(objects: &[Parsed]) -> Result<(), String> {
    let exporter = |name: &str| objects.iter().find(|object| object.exports_any(&[name]));
    if exporter("gomp_nvptx_main").is_none() {
        return Err("it starts no OpenMP teams, so libgomp allocates nothing for it".into());
    }
    if !exporter("gomp_malloc").is_some_and(|it| it.exports_only(&ALLOCATORS) && it.imports_any(&["__nvptx_malloc"])) {
        return Err("its libgomp allocates in a way that we do not know".into());
    }
    for (name, callee) in NEWLIB {
        if !exporter(name).is_some_and(|it| it.exports_only(&[name]) && it.imports_any(&[callee])) {
            return Err(format!("its `{}` is not newlib's", name.trim_start_matches("__nvptx_")));
        }
    }
    if !exporter("__nvptx_free").is_some_and(|free| ptx::has(free.ptx, SIMD_STATE)) {
        return Err("it runs `simd` loops in a way that we do not know".into());
    }
    Ok(())
}
