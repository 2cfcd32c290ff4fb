//! An offload device as listeners know it.

use std::ffi::CString;
use std::sync::atomic::AtomicBool;

pub(crate) struct Device {
    pub(crate) number: i32,
    /// `vendor;model`, as OpenMP wants it for a C tool.
    pub(crate) description: CString,
    /// Whether no other runtime knows it.
    pub(crate) is_ours_alone: bool,
    /// Whether we have begun the C tool's `device_initialize` callback for it, and so owe the `device_finalize`.
    pub(crate) is_ours_to_finalize: AtomicBool,
    /// Whether that callback has returned, or is not ours to call.
    pub(crate) is_announced: AtomicBool,
}

impl Device {
    /// A tool may keep its pointers for ever, so a device is never freed.
    pub(crate) fn new(number: i32, description: &str, is_ours_alone: bool) -> &'static Self {
        Box::leak(Box::new(Self {
            number,
            description: CString::new(description.replace('\0', " ")).unwrap_or_default(),
            is_ours_alone,
            is_ours_to_finalize: AtomicBool::new(false),
            is_announced: AtomicBool::new(false),
        }))
    }

    pub(crate) fn model(&self) -> &str {
        let description = self.description.to_str().unwrap_or_default();
        description.split_once(';').map_or(description, |(_vendor, model)| model)
    }
}
