//! One call of a routine.

/// Who asks for an operation, and how.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// An address in the code that made the call.
    pub caller: usize,
    pub mode: Mode,
    /// Whether it is a call of one of OpenMP's own routines, which a runtime may have too.
    pub is_standard: bool,
}

/// An asynchronous routine calls twice: to validate at once, and later to do the work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Blocking,
    CheckOnly,
    Deferred,
}

impl Call {
    #[inline]
    pub const fn blocking(caller: usize) -> Self {
        Self { caller, mode: Mode::Blocking, is_standard: false }
    }

    pub fn with(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }
}
