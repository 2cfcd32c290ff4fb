//! The CPUs to which a runtime binds its threads, as `OMP_PROC_BIND` and `OMP_PLACES` ask.

use super::host::{LIBOMP, libgomp_in_use};
use std::ffi::c_int;

/// Those of all places together; none if threads are not bound.
pub fn cpus_of_places() -> Option<Vec<c_int>> {
    let library = libgomp_in_use().map(|host| &host.library).or_else(|| Some(&LIBOMP.get()?.library))?;
    // SAFETY: OpenMP fixes the types, and a place that exists gets room for each of its CPUs.
    unsafe {
        let ask = |name| library.function::<extern "C" fn() -> c_int>(name).map(|routine| routine());
        let count_in: extern "C" fn(c_int) -> c_int = library.function(c"omp_get_place_num_procs")?;
        let list: unsafe extern "C" fn(c_int, *mut c_int) = library.function(c"omp_get_place_proc_ids")?;
        ask(c"omp_get_proc_bind").filter(|&policy| policy != 0)?;
        let cpus_of = |place| {
            let mut cpus = vec![0; count_in(place).max(0) as usize];
            list(place, cpus.as_mut_ptr());
            cpus
        };
        Some((0..ask(c"omp_get_num_places")?).flat_map(cpus_of).collect())
    }
}
