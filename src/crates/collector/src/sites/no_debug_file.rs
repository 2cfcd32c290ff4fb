//! What stands for `debug_file.rs` in a build that reads no debug information.

use crate::summary::Site;
use std::ffi::OsString;
use std::path::Path;

pub struct Objects;

impl Objects {
    pub fn of(_pid: u32) -> Self {
        Self
    }

    pub fn frames(&mut self, _path: &OsString, _offset: u64, _folder: Option<&Path>) -> Vec<Site> {
        vec![Site::default()]
    }
}
