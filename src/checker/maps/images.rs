//! What is known of the program's device code: its `declare target` variables, and whether a region can be run again.

use process::AppendList;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// Functions whose names start so change nothing but their arguments.
#[rustfmt::skip]
const HARMLESS_PREFIXES: [&str; 16] = [
    "__kmpc_", "omp_get_", "omp_is_", "omp_in_", "GOMP_", "gomp_nvptx_main", "mem", "str", "__cxa_", "__gxx_",
    "_Unwind_", "_ITM_", "__gmon_", "__stack_chk", "_ZSt", "acc_on_device",
];
/// So do these, also with a suffix for another precision.
#[rustfmt::skip]
const HARMLESS: [&str; 69] = [
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "bcmp", "cabs", "cbrt", "ccos", "ceil", "cexp",
    "clog", "copysign", "cos", "cosh", "cpow", "csin", "csqrt", "erf", "erfc", "exp", "exp10", "exp2", "expm1", "fabs", "fdim",
    "floor", "fma", "fmax", "fmin", "fmod", "frexp", "hypot", "ilogb", "labs", "ldexp", "lgamma", "llrint", "llround", "log",
    "log10", "log1p", "log2", "logb", "lrint", "lround", "modf", "nearbyint", "nextafter", "pow", "remainder", "rint", "round",
    "scalbn", "sin", "sincos", "sinh", "sqrt", "tan", "tanh", "tgamma", "trunc", "_gfortran_pow_i4_i4", "_gfortran_pow_r8_i4",
    "_gfortran_pow_r4_i4", "__powidf2",
];
/// Functions whose names start so end the program, and might do that for a trial's values.
const ENDING_PREFIXES: [&str; 6] =
    ["abort", "__assert", "_gfortran_stop", "_gfortran_error_stop", "_gfortran_runtime_error", "_gfortran_os_error"];
/// The compiler's helpers for arithmetic and atomics.
const HELPER_PREFIXES: [&str; 8] = ["__mul", "__div", "__udiv", "__mod", "__umod", "__powi", "__atomic_", "__sync_"];
/// They start like harmless ones.
const HARMFUL: [&str; 8] =
    ["GOMP_target", "GOMP_warning", "memalign", "strtok", "strdup", "_ZSt4c", "_ZStls", "_ZSt16__ostream"];
const OF_THE_HEAP: [&str; 12] = [
    "malloc",
    "calloc",
    "realloc",
    "free",
    "__nvptx_malloc",
    "__nvptx_free",
    "__nvptx_realloc",
    "omp_alloc",
    "omp_free",
    "_Zn",
    "_Zd",
    "aligned_alloc",
];
/// Variables whose names start so are constants, or the runtime's.
#[rustfmt::skip]
const HARMLESS_VARIABLES: [&str; 18] = [
    ".", "_$_", "__omp", "__unnamed", "__const", "__cudart", "__oclc", "__PRETTY_FUNCTION", "__func__", "__dso_handle", "_ZTV",
    "_ZTI", "_ZTS", "_ZN4ompx", "completed.", "anon", "DW.ref.", "_ZN08NumbaEnv",
];
/// The same for names that hold these.
const HARMLESS_PARTS: [&str; 4] = ["omp_data_", "gomp_critical", "__vtab_", "__def_init_"];

/// The device code of one object, for one kind of device.
#[derive(Default)]
pub struct Image {
    /// That object's addresses on the host.
    pub object: Range<usize>,
    /// The host's copies of its `declare target` variables.
    pub variables: Vec<Range<usize>>,
    /// What a second run of a region might do twice, as the end of a sentence.
    pub side_effect: Option<String>,
    /// Whether it may allocate on the device's heap.
    pub uses_heap: bool,
}

impl Image {
    /// Takes note of a function of a library that the program's device code calls.
    pub fn note_call(&mut self, name: &str) {
        let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let is_listed =
            HARMLESS.iter().any(|stem| name.strip_prefix(stem).is_some_and(|rest| ["", "f", "l"].contains(&rest)));
        if starts_with_any(&OF_THE_HEAP) {
            self.uses_heap = true;
        } else if starts_with_any(&ENDING_PREFIXES) {
            self.side_effect
                .get_or_insert_with(|| format!("the device code calls `{name}`, and so can end the program"));
        } else if starts_with_any(&HARMFUL)
            || !(is_listed || starts_with_any(&HARMLESS_PREFIXES) || starts_with_any(&HELPER_PREFIXES))
        {
            self.side_effect.get_or_insert_with(|| format!("the device code calls `{name}`"));
        }
    }

    /// Takes note of a writable variable that the runtime does not know.
    pub fn note_hidden_variable(&mut self, name: &str) {
        if !HARMLESS_VARIABLES.iter().any(|it| name.starts_with(it))
            && !HARMLESS_PARTS.iter().any(|it| name.contains(it))
        {
            self.side_effect.get_or_insert_with(|| format!("the device code has the static variable `{name}`"));
        }
    }
}

static IMAGES: AppendList<Image> = AppendList::new();
static HAS_LOST_ONE: AtomicBool = AtomicBool::new(false);

pub fn add(image: Image) {
    IMAGES.insert(image, |_, _| false);
}

/// An image is unloaded, so that any variable's address may be out of date from now on.
pub fn note_unloaded() {
    HAS_LOST_ONE.store(true, SeqCst);
}

/// Why the regions of some images cannot be run again.
pub fn side_effects() -> impl Iterator<Item = &'static str> {
    all().filter_map(|image| image.side_effect.as_deref())
}

pub(super) fn are_current() -> bool {
    !HAS_LOST_ONE.load(SeqCst)
}

pub(super) fn all() -> impl Iterator<Item = &'static Image> {
    IMAGES.iter().filter(|_| are_current())
}

/// Whether the region that is started at `caller` may use the device's heap. The error says why it cannot be run again.
pub(super) fn examine(caller: usize) -> Result<bool, &'static str> {
    let images = || all().filter(|image| image.object.contains(&caller));
    images().next().ok_or("their device code was not seen when it was loaded")?;
    images().find_map(|image| image.side_effect.as_deref()).map_or(Ok(images().any(|image| image.uses_heap)), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_calls_and_variables_are_harmless() {
        let after = |note: fn(&mut Image, &str), name| {
            let mut image = Image::default();
            note(&mut image, name);
            (image.side_effect.is_some(), image.uses_heap)
        };
        for name in ["sin", "powf", "memcpy", "GOMP_parallel", "__kmpc_fork_call", "__muldc3"] {
            assert_eq!(after(Image::note_call, name), (false, false), "{name}");
        }
        for name in [
            "printf",
            "rand",
            "sinister",
            "GOMP_target_ext",
            "_gfortran_st_write",
            "omp_set_lock",
            "abort",
            "__assert_fail",
        ] {
            assert_eq!(after(Image::note_call, name), (true, false), "{name}");
        }
        assert_eq!(after(Image::note_call, "_Znwm"), (false, true));
        let variables = ["__unnamed_1", "next_$_count", "seed"].map(|name| after(Image::note_hidden_variable, name).0);
        assert_eq!(variables, [false, true, true]);
    }
}
