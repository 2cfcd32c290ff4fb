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
//! | libgomp's `bar.c`, in GCC 12 | Its inner fences are narrowed to the team: see [`with_team_fences`] |
//! | All others, the program's among them | None. So the driver finds their compiled code in its cache |
//!
//! Each image has a heap of its own, so a block of ours must not reach another image's `free`. One that ends with its
//! kernel cannot.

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
    let mut texts = Vec::new();
    for object in &objects {
        if object.exports_any(&ALLOCATORS) {
            texts.push(ptx::rename(object.ptx, from_heap));
            texts.extend(objects.iter().any(is_other_caller).then(|| object.with_originals(&ALLOCATORS)));
        } else if let Some(&name) = REPLACED.iter().find(|&&name| object.exports_any(&[name])) {
            texts.push(object.with_originals(&[name]));
        } else if object.is_futex_barrier() {
            texts.push(with_team_fences(object.ptx));
        } else if is_other_caller(object) {
            texts.push(object.with_originals(&ALLOCATORS));
        } else {
            texts.push(object.ptx.into());
        }
    }
    let heap = Object { ptx: HEAP.into(), most_registers: Some(HEAP_REGISTERS) };
    Ok(texts.into_iter().map(|ptx| Object { ptx, most_registers: None }).chain([heap]).collect())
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

/// The barrier's object, with each fence for the whole system narrowed to the team, and with a new one for the whole
/// system wherever a function begins or returns.
///
/// The threads pass the barrier's mutex one after the other, each with five fences of a microsecond. Those order only the
/// barrier's own words, which no thread outside the team uses. The new fences order all that comes before and after a
/// call as widely as before, and the threads pass them at the same time. Tasks have their own.
fn with_team_fences(barrier: &[u8]) -> Vec<u8> {
    const WIDE: &[u8] = b"membar.sys;\n";
    let (mut narrowed, mut previous) = (Vec::new(), &b""[..]);
    for line in barrier.split_inclusive(|&byte| byte == b'\n') {
        match line.strip_suffix(WIDE) {
            Some(predicate) => narrowed.extend([predicate, b"membar.cta;\n"].concat()),
            None if line == b"{\n" && previous.starts_with(b".visible .func ") => {
                narrowed.extend([line, WIDE].concat())
            }
            None if line.ends_with(b"ret;\n") => narrowed.extend([WIDE, line].concat()),
            None => narrowed.extend(line),
        }
        previous = line;
    }
    narrowed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_barriers_function_begins_and_returns_with_a_wide_fence() {
        let declaration = ".visible .func wait (.param .u64 %in_ar0);\n.visible .func wait (.param .u64 %in_ar0)\n";
        let before = "{\n{\nmembar.sys;\n}\n@ %r1 membar.sys;\n@ %r2 ret;\nret;\n}\n\0";
        let after =
            "{\nmembar.sys;\n{\nmembar.cta;\n}\n@ %r1 membar.cta;\nmembar.sys;\n@ %r2 ret;\nmembar.sys;\nret;\n}\n\0";
        assert_eq!(
            with_team_fences([declaration, before].concat().as_bytes()),
            [declaration, after].concat().as_bytes()
        );
    }
}
