//! Runs one of LLVM's regions inside a data region with the same clauses, so that the checker can examine it.

use super::items::{ALWAYS, Arrays, FROM, KernelArguments};
use crate::checker::maps::Region;
use crate::checker::maps::directives::{self, Steps};
use crate::directive::{Array, Kind};
use crate::intercept::device_numbers::named_device;
use crate::intercept::driver::wrappers;
use crate::runtime;
use once_cell::race::OnceBox;
use process::thread::uncancelled;
use std::cell::Cell;
use std::ffi::{CStr, c_int};

/// libomptarget's function for a data directive without `nowait`.
#[derive(Clone, Copy)]
pub struct DataFunction(
    unsafe extern "C" fn(
        usize,
        i64,
        u32,
        Array<usize>,
        Array<usize>,
        Array<usize>,
        Array<i64>,
        Array<usize>,
        Array<usize>,
    ),
);

/// That for `enter data`, `exit data` or `update`.
pub fn data_function(kind: Kind) -> Option<DataFunction> {
    static FUNCTIONS: OnceBox<[Option<DataFunction>; 3]> = OnceBox::new();
    const NAMES: [&CStr; 3] =
        [c"__tgt_target_data_begin_mapper", c"__tgt_target_data_end_mapper", c"__tgt_target_data_update_mapper"];
    let library = &runtime::llvm_offload()?.library;
    // SAFETY: libomptarget's ABI fixes the type.
    let functions =
        FUNCTIONS.get_or_init(|| Box::new(NAMES.map(|name| unsafe { library.function(name) }.map(DataFunction))));
    functions[[Kind::EnterData, Kind::ExitData, Kind::Update].iter().position(|&it| it == kind)?]
}

impl DataFunction {
    /// # Safety
    /// These are the arguments of a directive.
    pub unsafe fn call(self, ident: usize, device: i64, count: u32, arrays: Arrays) {
        let Arrays { bases, starts, sizes, types, names, mappers } = arrays;
        // SAFETY: the same contract.
        unsafe { self.0(ident, device, count, bases, starts, sizes, types, names, mappers) }
    }
}

struct InSteps<'a> {
    begin_and_end: [DataFunction; 2],
    ident: usize,
    device: i64,
    /// The caller's, which libomptarget changes, and their first value.
    arguments: *mut KernelArguments,
    given: KernelArguments,
    call_original: &'a dyn Fn() -> c_int,
    status: Cell<c_int>,
}

/// Does what `call_original` would, which is `__tgt_target_kernel`. `None` means that it cannot, and has done nothing.
///
/// # Safety
/// The others are arguments of that call.
#[inline(never)]
pub unsafe fn examine(
    ident: usize,
    device: i64,
    arguments: *mut KernelArguments,
    call_original: &dyn Fn() -> c_int,
) -> Option<c_int> {
    if runtime::llvm_offload()?.reports_to_tool() {
        directives::note_tool();
        return None;
    }
    let begin_and_end = [data_function(Kind::EnterData)?, data_function(Kind::ExitData)?];
    // SAFETY: the caller's contract.
    let given = unsafe { arguments.read() };
    let steps = InSteps { begin_and_end, ident, device, arguments, given, call_original, status: Cell::new(0) };
    uncancelled(|| directives::examine(named_device(device), &steps));
    Some(steps.status.get())
}

impl InSteps<'_> {
    /// The map types without these bits.
    fn types_without(&self, bits: i64) -> Vec<i64> {
        // SAFETY: the array has so many elements.
        (0..self.given.count as usize).map(|index| unsafe { self.given.arrays.types.get(index) } & !bits).collect()
    }

    fn call(&self, function: DataFunction, types: &[i64]) {
        let arrays = Arrays { types: Array(types.as_ptr()), ..self.given.arrays };
        // SAFETY: these are the region's items, with which libomptarget itself would do the same.
        unsafe { function.call(self.ident, self.device, self.given.count, arrays) }
    }
}

impl Region for InSteps<'_> {
    fn run(&self) -> bool {
        let (types, mut arguments) = (self.types_without(ALWAYS), self.given);
        arguments.arrays.types = Array(types.as_ptr());
        // SAFETY: they are the caller's to change, and the data region makes the transfers.
        unsafe { self.arguments.write(arguments) };
        self.status.set((self.call_original)());
        self.status.get() == 0
    }
}

impl Steps for InSteps<'_> {
    fn map(&self) {
        self.call(self.begin_and_end[0], &self.types_without(0));
    }

    fn unmap(&self, has_run: bool) {
        self.call(self.begin_and_end[1], &self.types_without(if has_run { 0 } else { FROM }));
    }

    fn obstacle(&self) -> Option<&'static str> {
        let has_mappers = self.given.arrays.items(self.given.count).has_mappers();
        wrappers::obstacle_to_trials()
            .or(has_mappers.then_some("a region has a mapper, which may transfer data each time"))
    }
}
