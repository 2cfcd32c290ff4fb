//! Shows each directive to the checker, with the device that it is for.

use super::device_numbers::device_or_host;
use super::driver::devices;
use crate::checker::maps::{self, crash};
use crate::directive::{Directive, Kind};
use crate::manager::HOST;
use crate::runtime;
use process::thread::uncancelled;

/// What the end of a directive needs to know of its start.
#[derive(Clone, Copy)]
pub struct Target {
    is_on_host: bool,
    device: Option<&'static maps::Device>,
}

#[inline(never)]
pub fn before(directive: &Directive) -> Target {
    super::doctor::before_directive();
    let number = if directive.kind == Kind::DataEnd { HOST } else { device_or_host(directive.device) };
    let mut target = Target { is_on_host: number == HOST, device: None };
    if !target.is_on_host {
        crash::begin(number, directive.kind == Kind::Target);
    }
    if maps::directives::are_checked() {
        target.device = if target.is_on_host { None } else { checked_device(number) };
        uncancelled(|| maps::directives::before(directive, target.device));
    }
    target
}

#[inline(never)]
pub fn after(directive: &Directive, target: Target) {
    if maps::directives::are_checked() {
        uncancelled(|| {
            maps::directives::after(directive, target.device);
            maps::usage::after(directive);
        });
    }
    if !target.is_on_host {
        crash::end(directive.kind == Kind::Target);
    }
}

fn checked_device(number: i32) -> Option<&'static maps::Device> {
    let find = || devices::all().find(|device| device.cache().device.number == number);
    // A device is intercepted when its runtime opens it, which libgomp would do in the directive.
    let device =
        find().or_else(|| runtime::offload().map(|runtime| runtime.open_device(number)).and_then(|()| find()))?;
    maps::directives::device(device.cache(), device.runtime)
}
