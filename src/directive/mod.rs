//! One value for a target directive of any compiler: its kind, its site, and the items of its clauses.
//!
//! - `intercept` decodes each compiler's call into a [`Directive`]. The profiler and the checker read only that.
//! - A directive is plain data that points into the compiler's arrays. It needs no heap and has nothing to drop,
//!   because a region that runs on the host may end its thread.
//! - [`current`] has the directive that a thread is in, for the allocations and transfers that the runtime makes for it.
//!
//! It calls nothing, and takes from the `collector` crate only the names of OpenACC's calls.

pub mod current;
mod items;
mod openacc;

pub use items::{Array, Format, Item, Items, MapType, Meaning};
pub use openacc::{BlockUse, OpenAcc};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A `target` region, or a compute construct of OpenACC.
    Target,
    /// `target enter data`. clang compiles the start of `target data` in the same way.
    EnterData,
    /// `target exit data`, and under clang the end of `target data`.
    ExitData,
    Update,
    /// The start of `target data`, where the compiler tells that apart.
    DataBegin,
    /// The end of the thread's innermost [`Kind::DataBegin`]. It has no site and no items of its own.
    DataEnd,
    /// A directive or a routine of OpenACC that is like none of those, such as `wait` or `acc_malloc`.
    Call,
}

/// Where a directive is in the program.
#[derive(Clone, Copy)]
pub struct Site {
    /// The return address of its call of the runtime.
    pub caller: usize,
    /// The address of a C string `;file;function;line;column;;`, or 0.
    pub source: usize,
}

#[derive(Clone, Copy)]
pub struct Directive {
    pub kind: Kind,
    pub site: Site,
    /// The device as the program names it, with -1 for the default.
    pub device: i64,
    pub items: Items,
    /// Whether the runtime does only this directive's work during the call. If not, it may run other tasks meanwhile.
    pub runs_no_other_tasks: bool,
    /// Whether the transfers that the runtime starts during the call are complete when it returns.
    pub completes_transfers: bool,
    /// Whether the runtime may start a download while the directive's kernel is still running.
    pub overlaps_kernel: bool,
    /// The device on which its kernel has run, if that has been seen.
    pub ran_on: Option<i32>,
    pub openacc: Option<OpenAcc>,
}

impl Directive {
    /// Whether it is OpenACC's, and puts its work on an `async` queue.
    #[inline]
    pub fn is_queued(&self) -> bool {
        self.openacc.is_some_and(|it| it.is_queued)
    }
}
