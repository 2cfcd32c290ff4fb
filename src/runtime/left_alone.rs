//! The runtimes that ompmem does not work with. The calls of the code that uses them go to them unchanged.
//!
//! - Those of NVIDIA's HPC SDK and of Cray have never been tested with ompmem.
//! - A second copy of libgomp or libomptarget has devices and mappings of its own. Python's wheels bring such copies.

use crate::{config, log};
use process::AppendList;
use process::loader::{self, Library};
use std::ffi::CStr;
use std::sync::Arc;

/// How the names of each vendor's libraries start.
const VENDORS: [(&str, &str); 4] = [
    ("libnvomp", "NVIDIA's HPC SDK"),
    ("libacchost", "NVIDIA's HPC SDK"),
    ("libcraymp", "Cray"),
    ("libcrayacc", "Cray"),
];

static LIBRARIES: AppendList<Arc<Library>> = AppendList::new();

/// Whose runtime it is a part of, if it is that of one of those vendors.
pub(super) fn vendor_of(library: &Library) -> Option<&'static str> {
    VENDORS.iter().find(|(file, _)| library.is_named(file)).map(|&(_, vendor)| vendor)
}

/// Those vendors' libraries that are in the process.
pub fn vendors_libraries() -> Vec<Library> {
    loader::candidates(|library| vendor_of(library).is_some())
}

/// The vendor whose runtime is in the process.
pub fn vendor() -> Option<&'static str> {
    vendors_libraries().iter().find_map(vendor_of)
}

/// If such a runtime is in the process, says once what that means.
pub fn announce_vendor() {
    static ANNOUNCED: process::Once<()> = process::Once::new();
    if let Some(vendor) = vendor().filter(|_| !config::get().standalone) {
        ANNOUNCED.get_or_make(|| {
            log::say(format_args!(
                "ompmem: the OpenMP runtime of {vendor} is not supported. Its routines and directives run unchanged, \
                 and are not sped up, profiled or checked"
            ))
        });
    }
}

pub(super) fn add(library: &Arc<Library>) {
    LIBRARIES.insert(library.clone(), |one, other| one.span() == other.span());
    log::start();
    tracing::info!(library = &*library.path().to_string_lossy(), "an OpenMP runtime is left alone");
    announce_vendor();
}

/// Whether the process has any, as of the last search.
#[inline]
pub(super) fn any() -> bool {
    LIBRARIES.iter().next().is_some()
}

/// Which of them the code at `user` would get the first of these functions that it finds from, without ompmem.
fn index_for(names: &[&'static CStr], user: usize) -> Option<usize> {
    let function = any().then(|| names.iter().find_map(|name| loader::definition_without_us(name, user)))??;
    LIBRARIES.iter().position(|library| library.holds(function))
}

/// The same for the standard routines. A runtime's part for the host may lack those for memory.
pub(super) fn index_for_routines(user: usize) -> Option<usize> {
    index_for(&[c"omp_target_alloc", c"omp_get_num_devices"], user)
}

/// The function `name` of the library with this index. A vendor's runtime may have it in another of its libraries.
pub(super) fn function(index: usize, name: &CStr) -> Option<usize> {
    let library = LIBRARIES.iter().nth(index)?;
    let is_part = |other: &&Arc<Library>| vendor_of(other).is_some_and(|vendor| vendor_of(library) == Some(vendor));
    library.address(name).or_else(|| LIBRARIES.iter().filter(is_part).find_map(|part| part.address(name)))
}

/// The function `name`, if the code at `user` would get it from one of them without ompmem.
pub fn function_for(name: &'static CStr, user: usize) -> Option<usize> {
    function(index_for(&[name], user)?, name)
}
