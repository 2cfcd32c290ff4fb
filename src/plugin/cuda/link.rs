//! The driver's linker, which compiles PTX objects and links them into one cubin. It keeps each compiled object in its
//! cache on disk, under the object's text and the options.

use super::api::{self, Api};
use crate::plugin::Result;
use crate::plugin::dynamic::{call, text};
use crate::plugin::gpu::Handle;
use std::ptr::{null, null_mut};

/// A `CUjit_option` with its value.
pub type JitOption = (u32, usize);

/// One PTX object, with its terminating zero.
pub struct Object {
    pub ptx: Vec<u8>,
    /// The most registers that its functions may use.
    pub most_registers: Option<usize>,
}

/// A link that is ours to end. The cubin lives as long as this does.
pub struct Linked {
    api: &'static Api,
    state: Handle,
    /// The driver writes to these two for as long as the state lives.
    _values: Vec<usize>,
    errors: Vec<u8>,
    /// The cubin's address and size.
    pub cubin: (usize, usize),
}

#[derive(Clone, Copy)]
pub struct Linker(pub(super) &'static Api);

impl Linker {
    /// Links `objects`. The error includes the linker's own messages.
    ///
    /// # Safety
    /// A context is current, and the buffers that `options` name outlive the result.
    pub unsafe fn link(self, options: &[JitOption], objects: &[Object]) -> Result<Linked, String> {
        let (api, mut errors) = (self.0, vec![0; 1024]);
        let own_log = [(api::JIT_ERROR_LOG, errors.as_mut_ptr() as usize), (api::JIT_ERROR_LOG_SIZE, errors.len() - 1)];
        let others = options.iter().filter(|(name, _)| own_log.iter().all(|own| own.0 != *name));
        let (mut names, mut values): (Vec<_>, Vec<_>) = others.chain(&own_log).copied().unzip();
        // SAFETY: the caller's contract. The two arrays are equally long, and the result keeps what the driver writes to.
        unsafe {
            let mut state = 0;
            call!(api.cuLinkCreate_v2(names.len() as u32, names.as_mut_ptr(), values.as_mut_ptr(), &mut state))
                .map_err(|error| error.to_string())?;
            let mut linked = Linked { api, state, _values: values, errors, cubin: (0, 0) };
            match self.add(state, objects).and_then(|()| self.complete(state)) {
                Ok(cubin) => linked.cubin = cubin,
                Err(error) => return Err(format!("{error}: {}", text(&linked.errors).trim())),
            }
            Ok(linked)
        }
    }

    /// # Safety
    /// `state` is a link that is not complete.
    pub unsafe fn add(self, state: Handle, objects: &[Object]) -> Result<()> {
        objects.iter().try_for_each(|Object { ptx, most_registers }| {
            let (mut name, mut value) = (api::JIT_MAX_REGISTERS, most_registers.unwrap_or(0));
            let (count, names, values) =
                if most_registers.is_some() { (1, &raw mut name, &raw mut value) } else { (0, null_mut(), null_mut()) };
            let (api, kind) = (self.0, api::JIT_INPUT_PTX);
            // SAFETY: the caller's contract, and the driver keeps none of these pointers.
            unsafe { call!(api.cuLinkAddData_v2(state, kind, ptx.as_ptr(), ptx.len(), null(), count, names, values)) }
        })
    }

    /// Returns the cubin's address and size.
    ///
    /// # Safety
    /// As for [`Self::add`].
    pub unsafe fn complete(self, state: Handle) -> Result<(usize, usize)> {
        let (api, mut address, mut size) = (self.0, 0, 0);
        // SAFETY: the caller's contract.
        unsafe { call!(api.cuLinkComplete(state, &mut address, &mut size)) }.map(|()| (address, size))
    }

    /// # Safety
    /// A context is current, and a cubin is at the address.
    pub unsafe fn load_module(self, cubin: usize) -> Result<Handle> {
        let api = self.0;
        // SAFETY: the caller's contract.
        unsafe { call!(api.cuModuleLoadData(_, cubin as *const u8)) }
    }
}

impl Drop for Linked {
    fn drop(&mut self) {
        // SAFETY: the state is ours, and is not used again.
        unsafe { (self.api.cuLinkDestroy)(self.state) };
    }
}
