//! Serving the runtime's own allocations and transfers: the real libomptarget and libgomp's real plugins, on the
//! CUDA and HSA test drivers.

use crate::SERVED;
use libtest_mimic::Trial;
use std::process::Command;
use support::common::{Ran, run, scratch, without_settings};
use support::toolchains::*;

const MAPS: &str = "tests/dropin/maps.c";
const AMD: &str = "tests/dropin/amd.c";
const ON_CUDA: &[Toolchain] = &[CLANG_CUDA, GCC_NVPTX];
const ON_HSA: &[Toolchain] = &[CLANG_HSA, GCC_GCN];
const ON_TEST_DRIVERS: &[Toolchain] = &[CLANG_CUDA, GCC_NVPTX, CLANG_HSA, GCC_GCN];
const ON_ANY_DRIVER: &[Toolchain] = &[CLANG_CUDA, GCC_NVPTX, CLANG_HSA, GCC_GCN, CLANG_GPU, GCC_GPU];
const INFO: (&str, &str) = ("OMPMEM_LOG", "info");
const SMALL_DEVICE: (&str, &str) = ("TEST_GPU_MEMORY", "0x40000000");

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain)| {
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, body)));
    };
    add("every_size_arrives", ON_ANY_DRIVER, |it| {
        same(it, "transfers", &[]);
        for setting in [("OMP_WAIT_POLICY", "passive"), ("OMPMEM_THREADS", "1")] {
            served(command(it, "transfers", &[setting]));
        }
    });
    add("a_mapped_block_has_its_exact_range", ON_ANY_DRIVER, |it| {
        let stderr = served(command(it, "ranges", &[])).stderr;
        assert!(stderr.contains("1052736 bytes") && stderr.contains("freed"), "{stderr}");
    });
    add("a_routine_may_free_the_runtimes_block", ON_ANY_DRIVER, |it| same(it, "freed_by_routine", &[]));
    add("the_driver_is_spared", ON_CUDA, spared);
    add("nothing_is_staged_for_a_gpu_with_the_hosts_page_tables", ON_CUDA, |it| {
        let clock = still_clock();
        let left_to_the_driver = |access| {
            let settings = [("TEST_CUDA_PAGEABLE", access), ("OMP_WAIT_POLICY", "active"), ("LD_PRELOAD", &*clock)];
            let ran = served(command(it, "counts", &settings));
            [count(&ran, "small"), count(&ran, "large")]
        };
        assert_eq!((left_to_the_driver("ats"), left_to_the_driver("hmm")[0]), ([4096, 136 << 20], 0));
    });
    add("a_linked_program_is_served", ON_TEST_DRIVERS, |it| {
        for link in [Link::Shared, Link::Static] {
            assert_eq!(count(&run(it.command(&it.build(MAPS, link)).arg("counts")).succeeded(), "allocations"), 0);
        }
    });
    add("it_stands_aside_and_says_why", ON_TEST_DRIVERS, stands_aside);
    add("an_unknown_plugin_is_left_alone", &[GCC_DEVICE, GCC_CUDA], |it| {
        let ran = run(command(it, "events", &[INFO]).env("LD_PRELOAD", library())).succeeded();
        assert!(ran.stderr.contains("does not call its driver in a way that we know"), "{ran:?}");
    });
    add("an_unknown_plugin_interface_is_left_alone", &[GCC_NVPTX], unknown_interface);
    add("a_copy_in_a_reverse_offload_completes", &[GCC_NVPTX], |it| same(it, "beside_a_kernel", &[]));
    add("pinned_memory_is_left_to_the_driver", ON_CUDA, |it| same(it, "pinned", &[]));
    add("the_programs_own_calls_reach_the_driver", ON_CUDA, |it| same(it, "own_calls", &[]));
    add("a_block_in_use_is_not_given_out", ON_CUDA, |it| same(it, "still_in_use", &[]));
    add("a_full_device_gets_the_cache_back", ON_TEST_DRIVERS, |it| {
        same(it, "nearly_full", &[SMALL_DEVICE, ("OMPMEM_CACHE_LIMIT", "1G")])
    });
    add("a_full_device_has_a_small_cache", ON_CUDA, |it| same(it, "room_for_others", &[SMALL_DEVICE]));
    add("an_image_gets_the_cache_back", &[CLANG_CUDA], |it| {
        same(it, "room_for_an_image", &[SMALL_DEVICE, ("MODULE", it.build(MAPS, Link::Module).to_str().unwrap())])
    });
    add("too_large_a_map_fails_as_it_does_alone", ON_TEST_DRIVERS, |it| {
        let too_large = || command(it, "too_large", &[SMALL_DEVICE]);
        let (alone, ours) = (run(&mut too_large()), run(too_large().env("LD_PRELOAD", library()).envs([INFO])));
        assert!(ours.stderr.contains(SERVED) && !ours.status.success() && ours.status == alone.status, "{ours:?}");
        assert_eq!(ours.stderr.contains("out of memory"), alone.stderr.contains("out of memory"));
    });
    add("each_call_of_the_driver_may_fail", ON_TEST_DRIVERS, faults);
    add("a_tool_hears_of_each_operation_once", ON_CUDA, tool_hears);
    add("the_context_may_end_early", &[GCC_NVPTX, GCC_GPU], |it| {
        same(it, "restarted", &[]);
        run(command(it, "restarted", &[("OMPMEM_MAPS", "off")]).env("LD_PRELOAD", library())).succeeded();
    });
    add("only_allocations_are_served", ON_HSA, |it| {
        let (alone, ours) = (run(&mut command(it, "counts", &[])).succeeded(), served(command(it, "counts", &[])));
        assert_eq!([count(&alone, "allocations"), count(&ours, "allocations")], [20, 0]);
        let told = served(command(it, "events", &[("OMP_TOOL_LIBRARIES", &*tool())])).stdout;
        // libgomp first allocates a heap for the image.
        let (heap, each_turn) = if it.is_llvm() { ("", " (1) (2) (3) (4)") } else { (" (1)", " (1) (4)") };
        assert_eq!(told, [heap, each_turn, each_turn].concat());
    });
    add("devices_are_matched_by_owner", ON_HSA, |it| on_amd(it, "owners"));
    add("llvms_host_memory_is_host_memory", &[CLANG_HSA], |it| on_amd(it, "host_memory"));
    tests
}

fn command(toolchain: Toolchain, scenario: &str, settings: &[(&str, &str)]) -> Command {
    let mut command = toolchain.command(&toolchain.build(MAPS, Link::Without));
    command.arg(scenario).envs(settings.iter().copied());
    command
}

#[track_caller]
fn served(mut command: Command) -> Ran {
    let others = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "LD_PRELOAD"));
    let preload = [library().as_os_str(), others.unwrap_or_default()].join(" ".as_ref());
    let ran = run(command.env("LD_PRELOAD", preload).envs([INFO])).succeeded();
    assert!(ran.stderr.contains(SERVED) && !ran.stderr.contains("WARN"), "{ran:?}");
    ran
}

#[track_caller]
fn same(toolchain: Toolchain, scenario: &str, settings: &[(&str, &str)]) {
    let alone = run(&mut command(toolchain, scenario, settings)).succeeded();
    assert_eq!(served(command(toolchain, scenario, settings)).stdout, alone.stdout);
}

/// It works with the maps served and not, and through HIP whatever the order of its devices.
fn on_amd(toolchain: Toolchain, scenario: &str) {
    let check = |command: &mut Command, plugin: &str| {
        let ran = run(command.arg(scenario).env("LD_PRELOAD", library()).envs([INFO])).succeeded();
        assert!(ran.stderr.contains(&format!(r#"number=0 plugin="{plugin}" name="Test GPU 0""#)), "{ran:?}");
    };
    let command = || toolchain.command(&toolchain.build(AMD, Link::Without));
    check(&mut command(), "hsa");
    check(command().envs([("OMPMEM_MAPS", "off"), ("HIP_VISIBLE_DEVICES", "1")]), "hsa");
    if cfg!(feature = "hip") {
        let mut command = command();
        command.env("LD_LIBRARY_PATH", toolchain.path_with_hip_driver());
        check(command.envs([("OMPMEM_PLUGINS", "hip"), ("TEST_HIP_REVERSED", "1")]), "hip");
    }
}

fn count(ran: &Ran, name: &str) -> u64 {
    ran.stdout.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

fn spared(toolchain: Toolchain) {
    let alone = run(&mut command(toolchain, "counts", &[])).succeeded();
    let sleeps = if toolchain.is_llvm() { 20 } else { 0 };
    let names = ["allocations", "sleeps", "small", "large"];
    assert_eq!(names.map(|name| count(&alone, name)), [20, sleeps, 4096, 136 << 20]);
    let with = |setting| served(command(toolchain, "counts", &[setting]));
    let has_helpers = std::thread::available_parallelism().unwrap().get() > 1;
    let ours = with(("OMPMEM_MAPS", "on"));
    assert_eq!((count(&ours, "allocations"), count(&ours, "large") == 0), (0, has_helpers));
    assert_eq!(count(&ours, "first"), 8 << 20, "one such copy does not pay for the pinned buffers");
    let clock = still_clock();
    let waits = |policy| {
        let settings = [("OMP_WAIT_POLICY", policy), ("LD_PRELOAD", &*clock)];
        let ran = served(command(toolchain, "counts", &settings));
        (count(&ran, "sleeps"), count(&ran, "small"))
    };
    assert_eq!([waits("active"), waits(" Passive")], [(0, 0), (sleeps, 4096)]);
    assert_eq!(count(&with(("OMPMEM_CACHE_LIMIT", "512M")), "allocations"), 20);
    let bound = served(command(toolchain, "counts", &[("OMP_PROC_BIND", "close"), ("OMP_PLACES", "threads")]));
    assert_eq!(count(&bound, "large") == 0, has_helpers);
    let among_ranks = with(("SLURM_STEP_TASKS_PER_NODE", "9000(x2)"));
    assert_eq!(count(&among_ranks, "large") == 8 << 20, has_helpers);
    assert_eq!(["allocations", "sleeps"].map(|name| count(&among_ranks, name)), [20, sleeps]);
    assert_eq!(count(&with(("OMPMEM_THREADS", "1")), "large"), 136 << 20);
}

fn stands_aside(toolchain: Toolchain) {
    let alone = run(&mut command(toolchain, "counts", &[])).succeeded();
    for (setting, why) in [
        (("OMPMEM_MAPS", " Off"), "OMPMEM_MAPS is off"),
        (("OMPMEM_PLUGINS", "host"), "OMPMEM_PLUGINS leaves out the plugin"),
        (("OMPMEM_MODE", "standalone"), "OMPMEM_MODE is standalone"),
        (("NV_SANITIZER_INJECTION_PORT_BASE", "1"), "a memory checker"),
    ] {
        let mut command = command(toolchain, "counts", &[setting, INFO]);
        let ours = run(command.env("LD_PRELOAD", library())).succeeded();
        assert!(ours.stdout == alone.stdout && ours.stderr.contains(why) && !ours.stderr.contains(SERVED), "{ours:?}");
    }
}

/// libgomp takes only plugins of its own version, so a stand-in for it looks the functions up.
fn unknown_interface(_: Toolchain) {
    const FILE: &str = "tests/dropin/gomp_versions.c";
    std::fs::create_dir_all(scratch().join("gomp-versions")).unwrap();
    let build =
        |name: &str, more: &[&str]| plain("gcc-12", &format!("gomp-versions/{name}"), &[&[FILE], more].concat());
    let libgomp = build("libgomp.so.1", &["-shared", "-fPIC", "-DLIBGOMP"]);
    let plugin = build("libgomp-plugin-nvptx.so.1", &["-shared", "-fPIC", "-DPLUGIN"]);
    let program = build("program", &[libgomp.to_str().unwrap()]);
    for (version, hooked) in [("3", "hooked 3\n"), ("4", "hooked 0\n")] {
        let mut command = without_settings(&program);
        command.arg(&plugin).env("LD_PRELOAD", library()).envs([INFO, ("OMPMEM_SUMMARY", "on"), ("VERSION", version)]);
        let ran = run(&mut command).succeeded();
        let is_told = ran.stderr.contains("interface version 4, which we do not know");
        assert_eq!((&*ran.stdout, is_told), (hooked, version == "4"), "{ran:?}");
    }
}

/// The program has the right bytes, or the runtime hears of the fault and ends it.
fn faults(toolchain: Toolchain) {
    let (mut survived, mut ended) = (0, 0);
    for call in 0.. {
        let settings = [("FAULT", &*call.to_string()), ("OMP_TARGET_OFFLOAD", "mandatory"), INFO];
        let ran = run(command(toolchain, "fault", &settings).env("LD_PRELOAD", library()));
        assert!(ran.stderr.contains(SERVED), "{ran:?}");
        assert!(!ran.stdout.contains("wrong") && !ran.stderr.contains("broke the rule"), "{ran:?}");
        match &*ran.stdout {
            "no more calls\n" => break,
            "survived\n" => survived += 1,
            _ => {
                assert!(ran.stderr.contains("an injected fault") && !ran.stderr.contains("panicked"), "{ran:?}");
                ended += 1;
            }
        }
    }
    let is_enough = match toolchain.name {
        // Under libgomp's plugin for HSA, every call that can fail is an allocation or a free.
        name if name == GCC_GCN.name => ended > 5,
        name if name == CLANG_HSA.name => survived > 5 && ended > 10,
        _ => survived > 10 && ended > 10,
    };
    assert!(is_enough, "{survived} and {ended}");
}

fn tool_hears(toolchain: Toolchain) {
    let settings = [("OMP_TOOL_LIBRARIES", &*tool())];
    let ours = served(command(toolchain, "events", &settings));
    assert_eq!(ours.stdout, " (1) (2) (3) (4)".repeat(2));
    assert_eq!(ours.stderr.matches("tool: device 1").count(), 1, "{ours:?}");
    if !toolchain.is_llvm() {
        let told = served(command(toolchain, "events", &[settings[0], ("TOOL_TELLS_ALL", "1")])).stdout;
        let told: Vec<_> = told.lines().take(4).map(|line| line.split(',').next().unwrap()).collect();
        // libgomp adds room to align the array.
        let expected =
            ["1 of 9437191 from 2 to 1", "2 of 9437184 from 2 to 1", "3 of 8 from 1 to 2", "4 of 0 from 1 to -1"];
        assert_eq!(told, expected);
    }
}
