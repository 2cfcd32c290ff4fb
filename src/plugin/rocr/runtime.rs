//! Starting the runtime, and its agents.

use super::api::{self, Api, GetAccess, get, list};
use crate::plugin::dynamic::{self, call, text};
use crate::plugin::gpu::Handle;
use crate::plugin::{DeviceInfo, Result};
use once_cell::race::OnceBox;

pub const FILE: &str = "libhsa-runtime64.so.1";
pub const ADVICE: &str = "check that rocminfo lists a GPU, that you may open /dev/kfd, and ROCR_VISIBLE_DEVICES";

/// The runtime, which is opened once.
pub struct Library {
    pub api: Api,
    pub(super) get_access: Option<GetAccess>,
}

impl Library {
    /// The error is the loader's own text.
    pub fn open() -> Result<&'static Self, String> {
        static LIBRARY: OnceBox<Library> = OnceBox::new();
        LIBRARY.get_or_try_init(|| {
            let file = dynamic::open(FILE)?;
            // SAFETY: these are HSA's functions, declared as in its headers.
            Ok(Box::new(unsafe {
                Self { api: Api::load(&file)?, get_access: file.function(c"hsa_amd_vmem_get_access").ok() }
            }))
        })
    }

    /// Starts the runtime for good: it counts its users, and we never leave.
    pub fn start(&'static self) -> Result<Machine> {
        let api = &self.api;
        let mut machine = Machine { gpus: Vec::new(), cpus: Vec::new() };
        // SAFETY: each call gets an agent from the runtime, and room for its result.
        unsafe {
            call!(api.hsa_init())?;
            for handle in list!(api.hsa_iterate_agents())? {
                let agent = Agent { library: self, handle };
                match agent.get(api::AGENT_DEVICE)? {
                    api::DEVICE_GPU => machine.gpus.push(agent),
                    api::DEVICE_CPU => machine.cpus.push(agent),
                    _ => {}
                }
            }
        }
        Ok(machine)
    }
}

/// The agents that `ROCR_VISIBLE_DEVICES` leaves, in the order in which every runtime finds them.
pub struct Machine {
    pub gpus: Vec<Agent>,
    pub cpus: Vec<Agent>,
}

/// A GPU, or the CPUs of a NUMA node.
#[derive(Clone, Copy)]
pub struct Agent {
    pub(super) library: &'static Library,
    pub handle: Handle,
}

impl Agent {
    #[inline]
    pub fn api(self) -> &'static Api {
        &self.library.api
    }

    /// # Safety
    /// The attribute's value is no larger than `T`.
    pub unsafe fn get<T: bytemuck::Pod>(self, attribute: u32) -> Result<T> {
        let api = self.api();
        // SAFETY: the caller's contract.
        unsafe { get!(api.hsa_agent_get_info(self.handle, attribute)) }
    }

    /// The GPU's identity; the plugin adds the rest.
    pub fn describe(self) -> Result<DeviceInfo> {
        // SAFETY: these texts have at most 64 bytes, and these numbers 32 bits.
        let (texts, [domain, address]) = unsafe {
            let words = |name| self.get(name).map(|bytes: [u8; 64]| text(&bytes));
            let texts = [words(api::AGENT_NAME)?, words(api::AGENT_PRODUCT_NAME)?, words(api::AGENT_UUID)?];
            (texts, [self.get::<u32>(api::AGENT_DOMAIN)?, self.get(api::AGENT_BDFID)?])
        };
        let [isa, product, uuid] = texts;
        let uuid = uuid.strip_prefix("GPU-").and_then(|digits| digits.as_bytes().try_into().ok());
        let name = if product.is_empty() { isa.clone() } else { product };
        Ok(identity(name, isa, uuid, [domain, address >> 8 & 0xff, address >> 3 & 0x1f]))
    }
}

/// What both plugins say of a GPU. Its UUID is 16 hexadecimal digits, if it has one.
pub fn identity(name: String, isa: String, uuid: Option<[u8; 16]>, pci: [u32; 3]) -> DeviceInfo {
    let uuid = uuid.filter(|uuid| uuid.iter().all(u8::is_ascii_hexdigit));
    let id = uuid
        .map_or(format!("{:04x}:{:02x}:{:02x}", pci[0], pci[1], pci[2]), |uuid| String::from_utf8_lossy(&uuid).into());
    DeviceInfo {
        name,
        uid: format!("AMDGPU-{id}"),
        vendor: "amd".into(),
        arch: "amdgcn".into(),
        isa,
        uuid,
        pci: Some(pci),
        ..DeviceInfo::default()
    }
}
