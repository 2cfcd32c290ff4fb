//! The types and constants of `ze_api.h` that the plugin uses, under the header's names.

#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::c_void;

/// A `ze_result_t`.
pub type Status = u32;

/// Any of Level Zero's handles. It is an address that only the driver follows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    pub const NULL: Self = Self(0);
}

macro_rules! constants {
    ($list:ident: $($name:ident = $value:literal,)*) => {
        $(#[allow(dead_code, reason = "some are only named in messages")] pub const $name: u32 = $value;)*
        #[allow(dead_code, reason = "the test against the header reads it")]
        pub const $list: &[(&str, u32)] = &[$((stringify!($name), $name),)*];
    };
}

constants! { STATUSES:
    ZE_RESULT_SUCCESS = 0,
    ZE_RESULT_NOT_READY = 1,
    ZE_RESULT_ERROR_DEVICE_LOST = 0x7000_0001,
    ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x7000_0002,
    ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x7000_0003,
    ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET = 0x7000_0006,
    ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS = 0x7001_0000,
    ZE_RESULT_ERROR_NOT_AVAILABLE = 0x7001_0001,
    ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE = 0x7002_0000,
    ZE_RESULT_ERROR_UNINITIALIZED = 0x7800_0001,
    ZE_RESULT_ERROR_UNSUPPORTED_VERSION = 0x7800_0002,
    ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x7800_0003,
    ZE_RESULT_ERROR_INVALID_ARGUMENT = 0x7800_0004,
    ZE_RESULT_ERROR_INVALID_NULL_HANDLE = 0x7800_0005,
    ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE = 0x7800_0006,
    ZE_RESULT_ERROR_INVALID_NULL_POINTER = 0x7800_0007,
    ZE_RESULT_ERROR_INVALID_SIZE = 0x7800_0008,
    ZE_RESULT_ERROR_UNSUPPORTED_SIZE = 0x7800_0009,
    ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT = 0x7800_000a,
    ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT = 0x7800_000b,
    ZE_RESULT_ERROR_INVALID_ENUMERATION = 0x7800_000c,
    ZE_RESULT_ERROR_OVERLAPPING_REGIONS = 0x7800_001a,
    ZE_RESULT_ERROR_UNKNOWN = 0x7fff_fffe,
}

constants! { OTHER_CONSTANTS:
    ZE_INIT_FLAG_GPU_ONLY = 1,
    ZE_DEVICE_TYPE_GPU = 1,
    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1,
    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY = 2,
    ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2,
    ZE_EVENT_POOL_FLAG_HOST_VISIBLE = 1,
    ZE_EVENT_SCOPE_FLAG_HOST = 4,
    ZE_MEMORY_TYPE_HOST = 1,
    ZE_MEMORY_TYPE_DEVICE = 2,
    ZE_MEMORY_TYPE_SHARED = 3,
    ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE = 1,
}

/// Declares structures that start with `stype` and `pNext`. `default()` sets `stype` and zeroes the rest.
macro_rules! structures {
    ($($name:ident = $stype:ident $value:literal { $($field:ident $(as $c_name:literal)?: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name {
                pub stype: u32,
                pub pNext: *const c_void,
                $(pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is a number, an array of numbers or a raw pointer.
                    Self { stype: $value, ..unsafe { std::mem::zeroed() } }
                }
            }
        )*

        /// C expressions, and the values that they have here.
        #[cfg(test)]
        fn structure_facts() -> Vec<(String, usize)> {
            vec![$(
                (stringify!($stype).into(), $value),
                (format!("sizeof({})", stringify!($name)), size_of::<$name>()),
                $(
                    (format!("offsetof({}, {})", stringify!($name), [$($c_name,)? stringify!($field)][0]), std::mem::offset_of!($name, $field)),
                    (format!("sizeof((({} *)0)->{})", stringify!($name), [$($c_name,)? stringify!($field)][0]), size_of::<$type>()),
                )*
            )*]
        }
    };
}

structures! {
    // With this `stype`, `timerResolution` is in ticks a second.
    ze_device_properties_t = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 0x2_0006 {
        kind as "type": u32,
        vendorId: u32,
        deviceId: u32,
        flags: u32,
        subdeviceId: u32,
        coreClockRate: u32,
        maxMemAllocSize: u64,
        maxHardwareContexts: u32,
        maxCommandQueuePriority: u32,
        numThreadsPerEU: u32,
        physicalEUSimdWidth: u32,
        numEUsPerSubslice: u32,
        numSubslicesPerSlice: u32,
        numSlices: u32,
        timerResolution: u64,
        timestampValidBits: u32,
        kernelTimestampValidBits: u32,
        uuid: [u8; 16],
        name: [u8; 256],
    }
    ze_device_memory_properties_t = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES 0x7 {
        flags: u32,
        maxClockRate: u32,
        maxBusWidth: u32,
        totalSize: u64,
        name: [u8; 256],
    }
    ze_command_queue_group_properties_t = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES 0x6 {
        flags: u32,
        maxMemoryFillPatternSize: usize,
        numQueues: u32,
    }
    ze_pci_ext_properties_t = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES 0x1_0008 {
        domain as "address.domain": u32,
        bus as "address.bus": u32,
        device as "address.device": u32,
        function as "address.function": u32,
        maxSpeed: [u64; 2],
    }
    ze_context_desc_t = ZE_STRUCTURE_TYPE_CONTEXT_DESC 0xd {
        flags: u32,
    }
    ze_command_queue_desc_t = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC 0xe {
        ordinal: u32,
        index: u32,
        flags: u32,
        mode: u32,
        priority: u32,
    }
    ze_event_pool_desc_t = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC 0x10 {
        flags: u32,
        count: u32,
    }
    ze_event_desc_t = ZE_STRUCTURE_TYPE_EVENT_DESC 0x11 {
        index: u32,
        signal: u32,
        wait: u32,
    }
    ze_device_mem_alloc_desc_t = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC 0x15 {
        flags: u32,
        ordinal: u32,
    }
    ze_host_mem_alloc_desc_t = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC 0x16 {
        flags: u32,
    }
    ze_relaxed_allocation_limits_exp_desc_t = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC 0x2_0001 {
        flags: u32,
    }
    ze_memory_allocation_properties_t = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES 0x17 {
        kind as "type": u32,
        id: u64,
        pageSize: u64,
    }
}

#[derive(Default)]
#[repr(C)]
pub struct ze_copy_region_t {
    pub origin: [u32; 3],
    pub width: u32,
    pub height: u32,
    pub depth: u32,
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::mem::offset_of;
    use std::process::Command;

    #[test]
    fn layouts_and_constants_are_the_headers() {
        let mut facts = structure_facts();
        facts.extend(STATUSES.iter().chain(OTHER_CONSTANTS).map(|&(name, value)| (name.into(), value as usize)));
        facts.extend([
            ("sizeof(ze_result_t)".into(), size_of::<Status>()),
            ("sizeof(ze_device_handle_t)".into(), size_of::<Handle>()),
            ("sizeof(ze_copy_region_t)".into(), size_of::<ze_copy_region_t>()),
            ("offsetof(ze_copy_region_t, width)".into(), offset_of!(ze_copy_region_t, width)),
            ("offsetof(ze_copy_region_t, height)".into(), offset_of!(ze_copy_region_t, height)),
            ("offsetof(ze_copy_region_t, depth)".into(), offset_of!(ze_copy_region_t, depth)),
        ]);
        let asserts: String =
            facts.iter().map(|(what, value)| format!("_Static_assert({what} == {value}, \"{what}\");\n")).collect();
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, format!("#include <level_zero/ze_api.h>\n{asserts}")).unwrap();
        let output = Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
