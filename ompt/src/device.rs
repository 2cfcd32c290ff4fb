//! An offload device as listeners know it.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicBool;

pub(crate) struct Announced {
    pub(crate) number: i32,
    description: CString,
    /// Whether no other runtime knows it.
    pub(crate) ours_alone: bool,
    /// Whether we have announced it to the C tool.
    pub(crate) known_to_tool: AtomicBool,
    /// Whether that callback has returned, or is not ours to call.
    pub(crate) is_introduced: AtomicBool,
}

impl Announced {
    /// A tool may keep its pointers for ever, so a device is never freed.
    pub(crate) fn new(number: i32, description: &str, ours_alone: bool) -> &'static Self {
        Box::leak(Box::new(Self {
            number,
            description: CString::new(description.replace('\0', " ")).unwrap_or_default(),
            ours_alone,
            known_to_tool: AtomicBool::new(false),
            is_introduced: AtomicBool::new(false),
        }))
    }

    pub(crate) fn model(&self) -> &str {
        let description = self.description.to_str().unwrap_or_default();
        description.split_once(';').map_or(description, |(_vendor, model)| model)
    }

    pub(crate) fn c_description(&self) -> &CStr {
        &self.description
    }
}
