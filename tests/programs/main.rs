//! Programs in C, C++ and Fortran that are linked with ompmem.

mod cpp;
mod faults;
mod fortran;
mod header;
mod lifecycle;

fn main() {
    support::common::run_groups([
        ("header", header::trials()),
        ("cpp", cpp::trials()),
        ("fortran", fortran::trials()),
        ("faults", faults::trials()),
        ("lifecycle", lifecycle::trials()),
    ])
}
