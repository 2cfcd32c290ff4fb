//! What is particular to each plugin. The conformance suite covers the rest.

mod gpu;
mod level_zero;
mod opencl;

#[global_allocator]
static ALLOCATOR: support::heap::Counting = support::heap::Counting;

fn main() {
    support::scenario::main([
        ("gpu", gpu::scenarios()),
        ("level_zero", level_zero::scenarios()),
        ("opencl", opencl::scenarios()),
    ]);
}
