//! What the process runs under.

/// Whether the program is set-user-ID or the like, so that it must not trust a path from the environment.
pub fn is_privileged() -> bool {
    // SAFETY: getauxval takes any number.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Whether a sanitizer watches the process's memory: ASan or one of its siblings, valgrind, or compute-sanitizer.
pub fn has_sanitizer() -> bool {
    // A sanitizer's heap gives not one byte more than was asked for, and any other rounds up.
    // SAFETY: the block is from `malloc`, or NULL, which both functions take.
    let is_exact = unsafe {
        let block = std::hint::black_box(libc::malloc(1));
        let size = libc::malloc_usable_size(block);
        libc::free(block);
        size == 1
    };
    is_exact || std::env::var_os("NV_SANITIZER_INJECTION_PORT_BASE").is_some()
}
