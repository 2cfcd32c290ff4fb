//! `ompmem devices`.

use crate::outcome::Outcome;
use indicatif::BinaryBytes;
use ompmem::Device;
use std::io::Write;
use std::process::ExitCode;

pub fn run() -> Outcome {
    let mut out = std::io::stdout().lock();
    let default = Device::default_device().ok();
    writeln!(out, "Devices:")?;
    for device in Device::all().into_iter().chain([Device::host()?]) {
        let info = device.info();
        let mut facts = vec![format!("plugin {}", info.plugin), BinaryBytes(info.memory).to_string()];
        facts.extend([&info.isa, &info.uid].into_iter().filter(|fact| !fact.is_empty()).cloned());
        facts.extend(device.is_host().then(|| "also device -1".into()));
        facts.extend((Some(device) == default).then(|| "the default".into()));
        writeln!(out, "  {}  {} ({})", device.number(), info.name, facts.join(", "))?;
    }
    writeln!(out, "Plugins:")?;
    for plugin in ompmem::plugins() {
        let found = match plugin.devices {
            0 => "no device".into(),
            1 => "1 device".into(),
            count => format!("{count} devices"),
        };
        writeln!(out, "  {:<10}  {found}", plugin.name)?;
        for note in &plugin.notes {
            writeln!(out, "  {:<10}  {note}", "")?;
        }
    }
    Ok(if are_settings_valid() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether every setting was understood and every named plugin started. The library has said why not.
pub fn are_settings_valid() -> bool {
    ompmem::plugins().iter().all(|plugin| !plugin.failed) && ompmem::setting_problems().is_empty()
}
