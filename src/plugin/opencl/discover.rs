//! Finding OpenCL's devices, without loading its drivers where they have nothing to add.

use super::api::{self, Api, Handle, Usm};
use super::context::{Hardware, Pointers, close_at_exit};
use super::device::ClDevice;
use super::native;
use crate::plugin::{Backend, DeviceInfo, DeviceKind, Found, Request, Result};
use opencl_sys::*;
use std::ffi::c_void;
use std::fmt::Write;
use std::path::Path;
use std::ptr::null_mut;

/// PCI vendor numbers, which OpenCL uses too, and their `vendor` traits.
const VENDORS: [(u32, &str); 5] =
    [(0x10de, "nvidia"), (0x1002, "amd"), (0x1022, "amd"), (0x8086, "intel"), (0x13b5, "arm")];

/// The nodes of GPUs and accelerators that may have no render node.
const OTHER_NODES: [&str; 8] = ["dri", "nvidiactl", "kfd", "dxg", "accel", "mali0", "kgsl-3d0", "galcore"];

pub const BACKEND: Backend = Backend { name: "opencl", discover };

/// An error is the reason why there is no device.
fn discover(request: &Request) -> Result<Found, String> {
    if !request.named && !may_add_a_device(Path::new("/"), request.vendors_so_far) {
        let advice = "name it in OMPMEM_PLUGINS to use it, also on CPUs";
        return Err(format!("not started, as the machine shows no GPU that needs it; {advice}"));
    }
    let api = Api::open()?;
    // SAFETY: `handles` gives room for `count` handles.
    let platforms =
        handles(api, "clGetPlatformIDs", |count, to, found| unsafe { (api.clGetPlatformIDs)(count, to, found) });
    let platforms = platforms.map_err(|error| error.to_string())?;
    if platforms.is_empty() {
        return Err("no OpenCL driver is registered in /etc/OpenCL/vendors or OCL_ICD_VENDORS, or none loads".into());
    }
    Ok(list_devices(api, &platforms, request))
}

/// Listing the platforms loads every vendor's driver and compiler, so ask the kernel first whether
/// there is a GPU whose vendor no earlier plugin serves.
fn may_add_a_device(root: &Path, served: &[&str]) -> bool {
    if served.is_empty() {
        return OTHER_NODES.iter().any(|node| root.join("dev").join(node).exists());
    }
    let nodes = std::fs::read_dir(root.join("sys/class/drm")).into_iter().flatten().flatten();
    nodes.filter(|node| node.file_name().as_encoded_bytes().starts_with(b"renderD")).any(|node| {
        let id = std::fs::read_to_string(node.path().join("device/vendor")).unwrap_or_default();
        !served.contains(&vendor_named(u32::from_str_radix(id.trim().trim_start_matches("0x"), 16).unwrap_or(0)))
    })
}

fn vendor_named(id: u32) -> &'static str {
    VENDORS.iter().find(|vendor| vendor.0 == id).map_or("unknown", |vendor| vendor.1)
}

/// Calls a function that first counts its handles and then writes them.
fn handles(
    api: &Api,
    call: &'static str,
    list: impl Fn(cl_uint, *mut *mut c_void, *mut cl_uint) -> cl_int,
) -> Result<Vec<Handle>> {
    let mut count = 0;
    let status = list(0, null_mut(), &mut count);
    if matches!((status, count), (CL_PLATFORM_NOT_FOUND_KHR | CL_DEVICE_NOT_FOUND, _) | (CL_SUCCESS, 0)) {
        return Ok(Vec::new());
    }
    api.check(call, status)?;
    let mut handles = vec![null_mut(); count as usize];
    api.check(call, list(count, handles.as_mut_ptr(), null_mut()))?;
    Ok(handles.into_iter().map(Handle).collect())
}

fn list_devices(api: &'static Api, platforms: &[Handle], request: &Request) -> Found {
    let mut found = Found::default();
    for &platform in platforms {
        // SAFETY: the platform is the loader's, and `text` gives room for `size` bytes.
        let platform_name = api::text(|size, to, needed| unsafe {
            (api.clGetPlatformInfo)(platform.0, CL_PLATFORM_NAME, size, to, needed)
        });
        // SAFETY: likewise for `handles`.
        let ids = handles(api, "clGetDeviceIDs", |count, to, found| unsafe {
            (api.clGetDeviceIDs)(platform.0, CL_DEVICE_TYPE_ALL, count, to, found)
        });
        let ids = ids.unwrap_or_else(|error| {
            found.notes.push(format!("{platform_name} is left out: {error}"));
            Vec::new()
        });
        // Tiles of one GPU share its address, so only other platforms' devices count as twins.
        let of_other_platforms = found.devices.len();
        for (index, &id) in ids.iter().enumerate() {
            let probe = Probe { api, platform, id };
            let mut info = probe.info(found.devices.len());
            let same = |other: &DeviceInfo| DeviceInfo { plugin: "", ..info.clone() }.is_twin_of(other);
            let hardware = if !request.named && info.kind == DeviceKind::Cpu {
                Err("it is a CPU; name opencl in OMPMEM_PLUGINS to use it")
            } else if !request.named && request.vendors_so_far.contains(&info.vendor.as_str()) {
                // It is a twin, or one that the user has hidden from its own plugin.
                Err("another plugin serves this vendor's GPUs")
            } else if found.devices[..of_other_platforms].iter().any(|other| same(other.info())) {
                Err("another OpenCL platform serves it")
            } else {
                probe.hardware(&info)
            };
            match hardware {
                Ok(hardware) => {
                    info.uid = uid(&info, &platform_name, index);
                    if found.devices.iter().any(|other| other.info().uid == info.uid) {
                        let _ = write!(info.uid, "-{}", info.ordinal);
                    }
                    found.devices.push(Box::new(ClDevice::new(info, hardware)));
                }
                Err(why) => found.notes.push(format!("{} ({platform_name}) is left out: {why}", info.name)),
            }
        }
    }
    close_at_exit();
    if found.devices.is_empty() && found.notes.is_empty() {
        found.notes.push("no OpenCL platform has a device".into());
    }
    found
}

fn uid(info: &DeviceInfo, platform: &str, index: usize) -> String {
    match (info.uuid, info.pci) {
        (Some(uuid), _) => format!("OPENCL-{:032x}", u128::from_be_bytes(uuid)),
        (None, Some([domain, bus, device])) => format!("OPENCL-PCI-{domain:04x}-{bus:02x}-{device:02x}"),
        (None, None) => format!("OPENCL-{}-{index}", platform.replace(|c: char| !c.is_ascii_alphanumeric(), "")),
    }
}

/// Asks a device about itself.
struct Probe {
    api: &'static Api,
    platform: Handle,
    id: Handle,
}

impl Probe {
    fn text(&self, name: cl_device_info) -> String {
        // SAFETY: the device is the loader's, and `text` gives room for `size` bytes.
        api::text(|size, to, needed| unsafe { (self.api.clGetDeviceInfo)(self.id.0, name, size, to, needed) })
    }

    fn get<T: bytemuck::Pod>(&self, name: cl_device_info) -> Option<T> {
        // SAFETY: as in `text`.
        api::value(|size, to, needed| unsafe { (self.api.clGetDeviceInfo)(self.id.0, name, size, to, needed) })
    }

    fn has(&self, extension: &str) -> bool {
        self.text(CL_DEVICE_EXTENSIONS).split(' ').any(|name| name == extension)
    }

    fn extended<T: bytemuck::Pod>(&self, extension: &str, name: cl_device_info) -> Option<T> {
        if self.has(extension) { self.get(name) } else { None }
    }

    fn info(&self, ordinal: usize) -> DeviceInfo {
        let kind = match self.get::<cl_device_type>(CL_DEVICE_TYPE).unwrap_or(0) {
            bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
            bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
            _ => DeviceKind::Other,
        };
        let vendor = vendor_named(self.get(CL_DEVICE_VENDOR_ID).unwrap_or(0));
        let name = self.text(CL_DEVICE_NAME);
        let nvidia = |name| self.extended::<u32>("cl_nv_device_attribute_query", name);
        let capability =
            nvidia(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV).zip(nvidia(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV));
        let (arch, isa) = match (kind, vendor) {
            (DeviceKind::Cpu, _) => (std::env::consts::ARCH, None),
            (_, "nvidia") => ("nvptx64", capability.map(|(major, minor)| format!("sm_{major}{minor}"))),
            (_, "amd") => ("amdgcn", name.split(':').next().filter(|isa| isa.starts_with("gfx")).map(String::from)),
            (_, "intel") => ("spirv64", None),
            _ => ("", None),
        };
        // Runtimes for CPUs make up their UUIDs.
        let uuid = self.extended("cl_khr_device_uuid", CL_DEVICE_UUID_KHR);
        let uuid = uuid.filter(|&uuid| uuid != [0; 16] && kind != DeviceKind::Cpu);
        DeviceInfo {
            plugin: BACKEND.name,
            ordinal,
            name,
            kind,
            vendor: vendor.into(),
            arch: arch.into(),
            isa: isa.unwrap_or_default(),
            memory: self.get(CL_DEVICE_GLOBAL_MEM_SIZE).unwrap_or(0),
            uuid,
            pci: self.pci(),
            ..DeviceInfo::default()
        }
    }

    fn pci(&self) -> Option<[u32; 3]> {
        let standard = self.extended::<[u32; 4]>("cl_khr_pci_bus_info", CL_DEVICE_PCI_BUS_INFO_KHR);
        if let Some([domain, bus, device, _]) = standard {
            return Some([domain, bus, device]);
        }
        // AMD's union: its type, 17 unused bytes, then the bus, device and function. It has no domain.
        let topology = self.extended::<[u8; 24]>("cl_amd_device_attribute_query", CL_DEVICE_TOPOLOGY_AMD)?;
        (topology[0] == 1).then(|| [0, topology[21].into(), topology[22].into()])
    }

    fn hardware(&self, info: &DeviceInfo) -> Result<Hardware, &'static str> {
        if self.get::<cl_bool>(CL_DEVICE_AVAILABLE) != Some(CL_TRUE) {
            return Err("its driver says that it is not available");
        }
        let pointers =
            self.pointers().ok_or("it has neither shared virtual memory nor Intel's unified shared memory")?;
        let is = |name| self.get::<cl_bool>(name) == Some(CL_TRUE);
        // The kernels take addresses as 64-bit numbers and shift bytes about in words.
        let runs_kernels = is(CL_DEVICE_COMPILER_AVAILABLE)
            && is(CL_DEVICE_ENDIAN_LITTLE)
            && self.get::<cl_uint>(CL_DEVICE_ADDRESS_BITS) == Some(64);
        Ok(Hardware {
            api: self.api,
            platform: self.platform,
            id: self.id,
            pointers,
            memory: info.memory,
            largest_allocation: self.get(CL_DEVICE_MAX_MEM_ALLOC_SIZE).unwrap_or(u64::MAX),
            largest_group: self.get(CL_DEVICE_MAX_WORK_GROUP_SIZE).filter(|&size| size > 0 && runs_kernels),
            fast_pattern: if info.vendor == "nvidia" { native::NVIDIA_FAST_PATTERN } else { native::LONGEST_PATTERN },
            intel_gpu: info.vendor == "intel" && info.kind == DeviceKind::Gpu && self.has("cl_intel_subgroups"),
        })
    }

    fn pointers(&self) -> Option<Pointers> {
        let accessible = |name| {
            let capabilities = self.extended::<cl_bitfield>("cl_intel_unified_shared_memory", name);
            capabilities.is_some_and(|bits| bits & CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL != 0)
        };
        if accessible(CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL)
            && let Some(usm) = Usm::of(self.api, self.platform)
        {
            let pinned = accessible(CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL);
            let shared = accessible(CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL);
            return Some(Pointers::Usm { usm, pinned, shared });
        }
        let svm = self.get::<cl_device_svm_capabilities>(CL_DEVICE_SVM_CAPABILITIES)?;
        let fine_grained = svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER != 0;
        (svm & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0).then_some(Pointers::Svm { fine_grained })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn drivers_are_loaded_only_for_a_gpu_that_no_plugin_serves() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let add = |node: &str, vendor: &str| {
            let folder = root.join("sys/class/drm").join(node).join("device");
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("vendor"), vendor).unwrap();
            fs::create_dir_all(root.join("dev/dri")).unwrap();
        };
        assert!(!may_add_a_device(root, &[]));

        add("renderD128", "0x10de\n");
        add("card1", "0x1a03\n");
        assert!(may_add_a_device(root, &[]));
        assert!(!may_add_a_device(root, &["nvidia"]));

        add("renderD129", "0x8086\n");
        assert!(may_add_a_device(root, &["nvidia"]));
        assert!(!may_add_a_device(root, &["nvidia", "intel"]));
    }
}
