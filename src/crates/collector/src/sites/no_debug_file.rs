//! What stands for `debug_file.rs` in a build that reads no debug information.

use super::shape::{Call, Compilation, Symbol, Variable};
use crate::summary::Site;
use std::ffi::OsString;
use std::path::Path;

pub struct Variables;

impl Variables {
    pub fn compilation(&self, _call: &Call) -> Compilation {
        Compilation::default()
    }

    pub fn find(&self, _call: &Call, _path: &[String], _with_members: bool) -> Option<Variable> {
        None
    }

    pub fn symbol(&self, _address: u64) -> Option<Symbol> {
        None
    }
}

pub struct Objects;

impl Objects {
    pub fn of(_pid: u32) -> Self {
        Self
    }

    pub fn variables(&mut self, _path: &OsString, _folder: Option<&Path>) -> Option<&Variables> {
        None
    }

    pub fn frames(&mut self, _path: &OsString, _offset: u64, _folder: Option<&Path>) -> Vec<Site> {
        vec![Site::default()]
    }
}
