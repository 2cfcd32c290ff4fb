//! For each of ompmem's features: whether the program gets it, and if not, why and what to do.

use super::file::Code;
use collector::diagnosis::{Device, Diagnosis};

pub struct Verdict {
    pub works: bool,
    pub text: String,
}

fn yes(text: impl Into<String>) -> Verdict {
    Verdict { works: true, text: text.into() }
}

fn no(text: impl Into<String>) -> Verdict {
    Verdict { works: false, text: text.into() }
}

/// A part of the library's reason for not intercepting a runtime, and the remedy.
const REMEDIES: [(&str, &str); 8] = [
    ("OMPMEM_MAPS", "Unset OMPMEM_MAPS."),
    ("OMPMEM_MODE", "Unset OMPMEM_MODE."),
    ("OMPMEM_PLUGINS", "Unset OMPMEM_PLUGINS, or add the GPU's plugin to it."),
    ("memory checker", "Run it without the sanitizer."),
    ("another library replaces", "Run it without that library."),
    ("has another", "Put only one such driver on LD_LIBRARY_PATH."),
    ("not all of its devices", "Hide the other vendor's GPUs from it."),
    ("not all of its new devices", "There is no remedy for other vendors' devices."),
];
const REPORT: &str = "Please report this, with all of this output.";
const NO_DEVICE: &str = "The runtime has no device, so regions run on the host. Build for the GPU (clang: \
    --offload-arch=; GCC: -foffload=), run this on a node that has one, and check the settings above.";

pub fn all(diagnosis: &Diagnosis, code: &[Code], has_run: bool) -> [(&'static str, Verdict); 4] {
    let verdicts = match obstacle(diagnosis, has_run) {
        Some(why) => [no(why), no("The same."), no("The same."), no("The same.")],
        None => [routines(diagnosis), maps(diagnosis), profiler(diagnosis, code), checker(diagnosis, code)],
    };
    let mut features = ["Routines", "Maps", "Profiler", "Checker"].into_iter();
    verdicts.map(|verdict| (features.next().unwrap_or_default(), verdict))
}

/// Why the program gets nothing at all.
fn obstacle(diagnosis: &Diagnosis, has_run: bool) -> Option<String> {
    Some(match (&diagnosis.vendor, &diagnosis.runtime) {
        (Some(vendor), None) => format!(
            "The OpenMP runtime of {vendor} is not supported, so its calls run unchanged. Build with LLVM or GCC."
        ),
        _ if !diagnosis.is_supported => "Its libgomp is that of GCC 10 or earlier. Use a later one.".into(),
        _ if diagnosis.runtimes.is_empty() && has_run => {
            "It ended without loading an OpenMP runtime. Give it the arguments with which it offloads.".into()
        }
        _ if diagnosis.runtimes.is_empty() => "It starts without an OpenMP runtime. If it loads one later, as Python \
            does, add --run. If its runtime is linked statically, link that dynamically."
            .into(),
        _ if !diagnosis.has_routines => "Its runtime comes before ompmem in the link order, or is linked statically. \
            Link the runtime dynamically, and put nothing before ompmem in LD_PRELOAD."
            .into(),
        _ => return None,
    })
}

/// Such as "device 0" or "devices 0, 1". `None` if there is no such device.
fn devices_where(diagnosis: &Diagnosis, is_wanted: impl Fn(&Device) -> bool) -> Option<String> {
    let numbers = Vec::from_iter(diagnosis.devices.iter().filter(|it| is_wanted(it)).map(|it| it.number.to_string()));
    (!numbers.is_empty()).then(|| format!("device{} {}", if numbers.len() > 1 { "s" } else { "" }, numbers.join(", ")))
}

fn sentences(all: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(all.into_iter().flatten()).join(" ")
}

fn routines(diagnosis: &Diagnosis) -> Verdict {
    if diagnosis.devices.is_empty() {
        return yes("On the host only, because there is no device.");
    }
    let forwarded = devices_where(diagnosis, |it| it.plugin == "runtime");
    yes(sentences([
        devices_where(diagnosis, |it| it.plugin != "runtime").map(|it| format!("ompmem does them on {it}.")),
        forwarded.map(|it| format!("On {it}, ompmem checks them and the runtime does them.")),
    ]))
}

/// Why some devices are not intercepted, with the remedy.
fn not_intercepted(diagnosis: &Diagnosis) -> Option<String> {
    let devices = devices_where(diagnosis, |device| !device.is_intercepted)?;
    let why = diagnosis.not_intercepted.first().map_or("its runtime is not one that we know", String::as_str);
    let remedy = REMEDIES.iter().find(|(part, _)| why.contains(part)).map_or(REPORT, |&(_, remedy)| remedy);
    Some(format!("The maps of {devices} are left to the runtime: {why}. {remedy}"))
}

fn in_unified_memory(diagnosis: &Diagnosis) -> Option<String> {
    let devices = devices_where(diagnosis, |device| device.is_unified)?;
    Some(format!(
        "On {devices}, regions work on the host's own data, so a map allocates and copies nothing. To have maps, build \
         without `requires unified_shared_memory`, or on an APU set HSA_XNACK=0."
    ))
}

fn maps(diagnosis: &Diagnosis) -> Verdict {
    let served = |plugin| devices_where(diagnosis, |it| it.is_intercepted && !it.is_unified && it.plugin == plugin);
    let on_cuda = served("cuda").map(|it| format!("ompmem does the allocations, transfers and waits on {it}."));
    let on_hsa = served("hsa").map(|it| format!("ompmem does the allocations on {it}."));
    let on_cpu = served("host").map(|it| format!("There is nothing to speed up on {it}, whose memory is the host's."));
    let no_device = diagnosis.devices.is_empty().then(|| NO_DEVICE.into());
    let works = on_cuda.is_some() || on_hsa.is_some();
    let text =
        sentences([on_cuda, on_hsa, on_cpu, in_unified_memory(diagnosis), not_intercepted(diagnosis), no_device]);
    Verdict { works, text }
}

fn without_lines(code: &[Code]) -> Option<String> {
    let file = code.iter().find(|it| it.has_directives && !it.has_lines)?.path.file_name()?;
    Some(format!("{} has no debug information, so add -g to get lines and names.", file.display()))
}

fn profiler(diagnosis: &Diagnosis, code: &[Code]) -> Verdict {
    if diagnosis.runtime.as_deref() == Some("unknown") {
        return no("It sees the routines, but not the directives of this runtime. Build with LLVM or GCC.");
    }
    let sees = if diagnosis.is_recorded || diagnosis.devices.is_empty() {
        "It sees the routines, the directives, and their allocations and transfers."
    } else {
        "It sees the routines and the directives, but not all of their allocations and transfers. Use a libomptarget \
         that is built with OMPT."
    };
    yes(sentences([Some(sees.into()), without_lines(code)]))
}

fn checker(diagnosis: &Diagnosis, code: &[Code]) -> Verdict {
    if diagnosis.has_sanitizer {
        return no("Another memory checker is in the process. Run it without the sanitizer.");
    }
    if diagnosis.devices.is_empty() {
        return no(NO_DEVICE);
    }
    let limits = [in_unified_memory(diagnosis), not_intercepted(diagnosis)];
    let Some(devices) = devices_where(diagnosis, |device| device.is_intercepted && !device.is_unified) else {
        return no(sentences(limits));
    };
    let checks = format!("It checks the blocks and the map clauses on {devices}.");
    let unproved = |why| format!("It cannot prove that a region reads stale data, because {why}.");
    let more = [diagnosis.side_effects.first().map(unproved), without_lines(code)];
    yes(sentences([Some(checks)].into_iter().chain(limits).chain(more)))
}
