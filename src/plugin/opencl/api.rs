//! OpenCL's functions, found at run time, and their statuses as errors.

use crate::plugin::{DriverError, Result, dynamic};
use opencl_sys::cl_function_types::*;
use opencl_sys::*;
use std::ffi::{CStr, c_void};

const LIBRARY: &str = "libOpenCL.so.1";

/// Names the `F` in the `Option<F>` that `opencl-sys` declares for each function.
pub trait Nullable {
    type Function;
}

impl<F> Nullable for Option<F> {
    type Function = F;
}

/// Declares a table of functions. Extensions have no symbols, so the caller says how to find each.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $name: <$type as Nullable>::Function,)*
        }

        impl $table {
            /// A call's status as a `Result`.
            #[inline]
            pub fn check(&self, call: &'static str, status: cl_int) -> Result<()> {
                if status == CL_SUCCESS { Ok(()) } else { Err(error(call, status)) }
            }

            /// The error is the name of a function that is missing.
            ///
            /// # Safety
            /// `find` returns null or the OpenCL function of that name, which stays loaded.
            unsafe fn load(find: impl Fn(&CStr) -> *mut c_void) -> Result<Self, &'static str> {
                Ok(Self {
                    $($name: {
                        let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
                        // SAFETY: the caller's contract, and null is `None`.
                        let function = unsafe { std::mem::transmute::<*mut c_void, $type>(find(name.unwrap_or_default())) };
                        function.ok_or(stringify!($name))?
                    },)*
                })
            }
        }
    };
}

functions! {
    /// What the plugin uses of OpenCL 2.0.
    Api {
        clGetPlatformIDs: clGetPlatformIDs_t,
        clGetPlatformInfo: clGetPlatformInfo_t,
        clGetExtensionFunctionAddressForPlatform: clGetExtensionFunctionAddressForPlatform_t,
        clGetDeviceIDs: clGetDeviceIDs_t,
        clGetDeviceInfo: clGetDeviceInfo_t,
        clCreateContext: clCreateContext_t,
        clRetainContext: clRetainContext_t,
        clReleaseContext: clReleaseContext_t,
        clCreateCommandQueue: clCreateCommandQueue_t,
        clReleaseCommandQueue: clReleaseCommandQueue_t,
        clFinish: clFinish_t,
        clSVMAlloc: clSVMAlloc_t,
        clSVMFree: clSVMFree_t,
        clEnqueueSVMMemcpy: clEnqueueSVMMemcpy_t,
        clEnqueueSVMMemFill: clEnqueueSVMMemFill_t,
        clCreateBuffer: clCreateBuffer_t,
        clEnqueueMapBuffer: clEnqueueMapBuffer_t,
        clReleaseMemObject: clReleaseMemObject_t,
        clCreateProgramWithSource: clCreateProgramWithSource_t,
        clBuildProgram: clBuildProgram_t,
        clGetProgramBuildInfo: clGetProgramBuildInfo_t,
        clReleaseProgram: clReleaseProgram_t,
        clCreateKernel: clCreateKernel_t,
        clReleaseKernel: clReleaseKernel_t,
        clSetKernelArg: clSetKernelArg_t,
        clSetKernelArgSVMPointer: clSetKernelArgSVMPointer_t,
        clSetKernelExecInfo: clSetKernelExecInfo_t,
        clEnqueueNDRangeKernel: clEnqueueNDRangeKernel_t,
        clEnqueueMarkerWithWaitList: clEnqueueMarkerWithWaitList_t,
        clGetEventProfilingInfo: clGetEventProfilingInfo_t,
        clReleaseEvent: clReleaseEvent_t,
    }
}

functions! {
    /// One platform's `cl_intel_unified_shared_memory`.
    Usm {
        clDeviceMemAllocINTEL: clDeviceMemAllocINTEL_t,
        clHostMemAllocINTEL: clHostMemAllocINTEL_t,
        clSharedMemAllocINTEL: clSharedMemAllocINTEL_t,
        clMemFreeINTEL: clMemFreeINTEL_t,
        clSetKernelArgMemPointerINTEL: clSetKernelArgMemPointerINTEL_t,
        clEnqueueMemFillINTEL: clEnqueueMemFillINTEL_t,
        clEnqueueMemcpyINTEL: clEnqueueMemcpyINTEL_t,
    }
}

impl Api {
    /// Opens the ICD loader for good. The error says why that failed.
    pub fn open() -> Result<&'static Self, String> {
        let library = dynamic::open(LIBRARY)
            .map_err(|why| format!("{why}; install an OpenCL ICD loader and your device's driver"))?;
        // SAFETY: the library is never unloaded, and its symbols are the functions that they are named for.
        let api = unsafe { Self::load(|name| library.function(name).unwrap_or(std::ptr::null_mut())) };
        Ok(Box::leak(Box::new(api.map_err(|name| format!("{LIBRARY} lacks {name}; OpenCL 2.0 is needed"))?)))
    }
}

impl Usm {
    pub fn of(api: &Api, platform: Handle) -> Option<Self> {
        // SAFETY: the platform came from the loader, and gives its own functions or null.
        unsafe { Self::load(|name| (api.clGetExtensionFunctionAddressForPlatform)(platform.0, name.as_ptr())).ok() }
    }
}

/// A platform or device: an object that is never released.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: OpenCL's objects belong to no thread.
unsafe impl Send for Handle {}
// SAFETY: all calls on them are thread-safe but those that set a kernel's arguments, and each kernel
// belongs to one queue, which one thread has at a time.
unsafe impl Sync for Handle {}

/// An object that is released when dropped. Commands in flight keep their own references.
pub struct Owned {
    handle: Handle,
    release: unsafe extern "C" fn(*mut c_void) -> cl_int,
}

impl Owned {
    /// # Safety
    /// The caller gives up a reference to `object`, and `release` is the function for its type.
    pub unsafe fn new(object: *mut c_void, release: unsafe extern "C" fn(*mut c_void) -> cl_int) -> Self {
        Self { handle: Handle(object), release }
    }

    pub fn raw(&self) -> *mut c_void {
        self.handle.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe { (self.release)(self.raw()) };
    }
}

/// As [`dynamic::call`] for a function that returns a pointer, and whose last parameter takes the status. That
/// parameter is left out here.
macro_rules! create {
    ($table:ident.$name:ident($($argument:expr),*)) => {{
        let mut status = opencl_sys::CL_SUCCESS;
        let made = ($table.$name)($($argument,)* &mut status);
        $table.check(stringify!($name), status).map(|()| made)
    }};
}
pub(super) use create;

#[cold]
fn error(call: &'static str, status: cl_int) -> DriverError {
    macro_rules! name_among {
        ($($name:ident)*) => {
            match status {
                CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => return DriverError::OutOfMemory,
                $($name => stringify!($name),)*
                _ => "an unknown status",
            }
        };
    }
    let name = name_among!(
        CL_DEVICE_NOT_FOUND CL_DEVICE_NOT_AVAILABLE CL_COMPILER_NOT_AVAILABLE CL_OUT_OF_RESOURCES CL_MEM_COPY_OVERLAP
        CL_BUILD_PROGRAM_FAILURE CL_MAP_FAILURE CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST CL_INVALID_VALUE
        CL_INVALID_PLATFORM CL_INVALID_DEVICE CL_INVALID_CONTEXT CL_INVALID_QUEUE_PROPERTIES CL_INVALID_COMMAND_QUEUE
        CL_INVALID_MEM_OBJECT CL_INVALID_BUILD_OPTIONS CL_INVALID_PROGRAM_EXECUTABLE CL_INVALID_KERNEL_NAME
        CL_INVALID_ARG_VALUE CL_INVALID_ARG_SIZE CL_INVALID_KERNEL_ARGS CL_INVALID_WORK_GROUP_SIZE
        CL_INVALID_WORK_ITEM_SIZE CL_INVALID_OPERATION CL_INVALID_BUFFER_SIZE CL_INVALID_GLOBAL_WORK_SIZE
        CL_INVALID_PROPERTY CL_PLATFORM_NOT_FOUND_KHR
    );
    DriverError::Call { call, code: status.into(), name: name.into() }
}

/// Reads text from a `clGet…Info` function, given as its last three parameters. Empty if it has none.
pub fn text(query: impl Fn(usize, *mut c_void, *mut usize) -> cl_int) -> String {
    let mut size = 0;
    query(0, std::ptr::null_mut(), &mut size);
    let mut bytes = vec![0u8; size];
    query(size, bytes.as_mut_ptr().cast(), std::ptr::null_mut());
    dynamic::text(&bytes).trim().into()
}

/// Reads a value in the same way.
pub fn value<T: bytemuck::Pod>(query: impl FnOnce(usize, *mut c_void, *mut usize) -> cl_int) -> Option<T> {
    let mut value = T::zeroed();
    (query(size_of::<T>(), (&raw mut value).cast(), std::ptr::null_mut()) == CL_SUCCESS).then_some(value)
}
