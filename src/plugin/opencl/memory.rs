//! The calls that differ between USM and SVM.

use super::api::create;
use super::context::{Context, Hardware, Pointers};
use crate::plugin::dynamic::call;
use crate::plugin::{ALIGNMENT, DriverError, Located, MemoryKind, Result};
use crate::shape::region::Region;
use opencl_sys::*;
use process::Mutex;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// Serialises the driver's allocations and frees of SVM, and so is held across those calls. NVIDIA's `clSVMAlloc`
/// returns NULL at random, with memory to spare, if other threads are doing either.
static SVM_TURN: Mutex<()> = Mutex::new(());

/// Queues a command that neither waits for an event nor signals one: with the first function on a device with USM, and
/// with the second on one with SVM. Both take the arguments that follow.
macro_rules! enqueue {
    ($context:ident, $of_usm:ident, $of_svm:ident, $($argument:expr),*) => {
        match &$context.hardware.pointers {
            Pointers::Usm { usm, .. } => call!(usm.$of_usm($($argument,)* 0, null(), null_mut())),
            Pointers::Svm { .. } => call!($context.hardware.api.$of_svm($($argument,)* 0, null(), null_mut())),
        }
    };
}

impl Context {
    pub fn alloc(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        let Hardware { ref pointers, largest_allocation, memory: capacity, .. } = self.hardware;
        if !pointers.offer(memory) {
            let kind = if memory == MemoryKind::Pinned { "pinned" } else { "shared" };
            return Err(DriverError::Unsupported(format!(
                "its OpenCL driver has no {kind} memory, which takes fine-grained SVM or that kind of USM"
            )));
        }
        if bytes as u64 > largest_allocation && bytes as u64 <= capacity {
            return Err(DriverError::Unsupported(format!(
                "its OpenCL driver allocates at most {largest_allocation} bytes at once, not {bytes}"
            )));
        }
        if !self.ledger.lock().reserve(bytes, memory, capacity) {
            return Err(DriverError::OutOfMemory);
        }
        let made = self.ask_driver(bytes, memory);
        self.ledger.lock().settle(made.as_ref().ok().copied(), bytes, memory);
        made
    }

    fn ask_driver(&self, bytes: usize, memory: MemoryKind) -> Result<usize> {
        let Hardware { api, id, ref pointers, .. } = self.hardware;
        let (context, alignment) = (self.handle.raw(), ALIGNMENT as cl_uint);
        // SAFETY: the context is of this device, and the lists of properties may be null.
        let made = unsafe {
            match (pointers, memory) {
                (Pointers::Svm { .. }, _) => {
                    let grain = if memory == MemoryKind::Device { 0 } else { CL_MEM_SVM_FINE_GRAIN_BUFFER };
                    let _turn = SVM_TURN.lock();
                    Ok((api.clSVMAlloc)(context, CL_MEM_READ_WRITE | grain, bytes, alignment))
                }
                (Pointers::Usm { usm, .. }, MemoryKind::Device) => {
                    create!(usm.clDeviceMemAllocINTEL(context, id.0, null(), bytes, alignment))
                }
                (Pointers::Usm { usm, .. }, MemoryKind::Pinned) => {
                    create!(usm.clHostMemAllocINTEL(context, null(), bytes, alignment))
                }
                (Pointers::Usm { usm, .. }, MemoryKind::Shared) => {
                    create!(usm.clSharedMemAllocINTEL(context, id.0, null(), bytes, alignment))
                }
            }
        };
        let no_room = [CL_OUT_OF_RESOURCES, CL_INVALID_BUFFER_SIZE].map(i64::from);
        match made {
            Ok(address) if !address.is_null() => Ok(address as usize),
            Err(error @ DriverError::Call { code, .. }) if !no_room.contains(&code) => Err(error),
            _ => Err(DriverError::OutOfMemory),
        }
    }

    /// # Safety
    /// `address` came from [`Self::alloc`], and no command in flight or to come uses it.
    pub unsafe fn free(&self, address: usize) -> Result<()> {
        self.ledger.lock().remove(address);
        let (context, address) = (self.handle.raw(), address as *mut c_void);
        // SAFETY: the caller's contract.
        unsafe {
            match &self.hardware.pointers {
                Pointers::Usm { usm, .. } => return call!(usm.clMemFreeINTEL(context, address)),
                Pointers::Svm { .. } => {
                    let _turn = SVM_TURN.lock();
                    (self.hardware.api.clSVMFree)(context, address);
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// `queue` is of this context, and both ranges stay valid until it has finished.
    pub unsafe fn copy(&self, queue: cl_command_queue, to: usize, from: usize, bytes: usize) -> Result<()> {
        let (to, from) = (to as *mut c_void, from as *const c_void);
        // SAFETY: the caller's contract.
        unsafe { enqueue!(self, clEnqueueMemcpyINTEL, clEnqueueSVMMemcpy, queue, CL_FALSE, to, from, bytes) }
    }

    /// # Safety
    /// As for [`Self::copy`], and the range was allocated in this context.
    pub unsafe fn fill(&self, queue: cl_command_queue, to: usize, pattern: &[u8], bytes: usize) -> Result<()> {
        let (to, period, pattern) = (to as *mut c_void, pattern.len(), pattern.as_ptr().cast());
        // SAFETY: the caller's contract.
        unsafe { enqueue!(self, clEnqueueMemFillINTEL, clEnqueueSVMMemFill, queue, to, pattern, period, bytes) }
    }

    /// # Safety
    /// `kernel` is of this context and no other thread uses it.
    pub unsafe fn set_pointer(&self, kernel: cl_kernel, index: cl_uint, address: usize) -> Result<()> {
        let address = address as *const c_void;
        // SAFETY: the caller's contract.
        unsafe {
            match &self.hardware.pointers {
                Pointers::Usm { usm, .. } => call!(usm.clSetKernelArgMemPointerINTEL(kernel, index, address)),
                Pointers::Svm { .. } => call!(self.hardware.api.clSetKernelArgSVMPointer(kernel, index, address)),
            }
        }
    }

    /// Names the allocations that `kernel` reaches other than through its arguments.
    ///
    /// # Safety
    /// As for [`Self::set_pointer`].
    pub unsafe fn set_reached(&self, kernel: cl_kernel, regions: &[Region]) -> Result<()> {
        let Hardware { api, ref pointers, .. } = self.hardware;
        // SAFETY: the caller's contract, and the size is the value's.
        let set = |name, value: &[u8]| unsafe {
            call!(api.clSetKernelExecInfo(kernel, name, value.len(), value.as_ptr().cast()))
        };
        let (mut bases, mut last) = (Vec::new(), 0..0);
        for &Region { at, .. } in regions {
            if !last.contains(&at.address) {
                last = self.locate(at.address).and_then(|found| found.bounds).unwrap_or(at.address..at.address);
                bases.push(last.start);
            }
        }
        bases.sort_unstable();
        bases.dedup();
        if let Pointers::Svm { .. } = pointers {
            return set(CL_KERNEL_EXEC_INFO_SVM_PTRS, bytemuck::cast_slice(&bases));
        }
        // Intel's runtime for CPUs refuses the launch unless the kinds are allowed as well as listed.
        for (memory, name) in [
            (MemoryKind::Device, CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL),
            (MemoryKind::Pinned, CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL),
            (MemoryKind::Shared, CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL),
        ] {
            if pointers.offer(memory) {
                set(name, bytemuck::bytes_of(&CL_TRUE))?;
            }
        }
        set(CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL, bytemuck::cast_slice(&bases))
    }

    /// No one else can allocate in this context, so the ledger has everything.
    pub fn locate(&self, address: usize) -> Option<Located> {
        self.ledger.lock().locate(address)
    }
}

/// Memory that a queue keeps for its own commands.
pub struct Block {
    context: Arc<Context>,
    pub address: usize,
    pub bytes: usize,
}

impl Block {
    pub fn new(context: &Arc<Context>, bytes: usize, memory: MemoryKind) -> Result<Self> {
        Ok(Self { context: context.clone(), address: context.alloc(bytes, memory)?, bytes })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: a queue drops its blocks only when it is idle.
        let _ = unsafe { self.context.free(self.address) };
    }
}
