//! The routines, with ompmem preloaded or linked in front of a runtime.

use libtest_mimic::Trial;
use std::process::Command;
use support::common::{Ran, run, without_settings};
use support::toolchains::*;

const SAME: &str = "tests/dropin/same.c";
const LINKED: &str = "tests/dropin/linked.c";
const DEFAULT_DEVICE: &str = "tests/dropin/default_device.c";
const STENCIL: &str = "examples/stencil.c";
/// Leaves LLVM's host devices without a plugin.
const UNSERVED: (&str, &str) = ("OMPMEM_PLUGINS", "cuda");
const INFO: (&str, &str) = ("OMPMEM_LOG", "info");
/// What each program must print, also where the runtime alone has no routines to compare with.
const RESULTS: [(&str, &str); 4] = [
    // Every kind of memory gives this digest.
    ("same.c", "allocated: 3899164530\n"),
    // Only flang has a memset, which sets the first ten.
    ("same.F90-flang", "received:    16843011          13   168932535\n"),
    ("same.F90", "received:           3          13      502500\n"),
    ("stencil.c", "checksum 13973106.182814326\n"),
];

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain)| {
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, body)));
    };
    let for_c =
        [CLANG_OFFLOAD, CLANG_UNIFIED, CLANGXX_OFFLOAD, CLANG, GCC, GCC_DEVICE, GCC_ON_LIBOMP, GCC_LIBOMP_FIRST];
    add("prints_the_same", &[&for_c[..], &[CLANG_NEW_LIBOMP, GCC_CUDA, CLANG_GPU, GCC_GPU]].concat(), |toolchain| {
        prints_the_same(toolchain, SAME)
    });
    add("prints_the_same", &[FLANG_OFFLOAD, GFORTRAN], |toolchain| prints_the_same(toolchain, "tests/dropin/same.F90"));
    add("prints_the_same_with_other_settings", &[CLANG_OFFLOAD], with_other_settings);
    add("prints_the_same_linked_statically", &[CLANG_OFFLOAD], linked_statically);
    add("the_stencil_gives_one_result", &[CLANG_OFFLOAD], stencil);
    add("the_stencil_gives_one_result", &[CLANG_GPU], |toolchain| drop(compare(toolchain, STENCIL, &[])));
    add("a_runtime_may_be_loaded_later", &[CLANG_OFFLOAD, GCC_DEVICE, CLANG_GPU, GCC_GPU], loaded_later);
    add("two_runtimes_keep_their_own_devices", &[GCC, GCC_DEVICE], two_runtimes);
    add("the_log_names_the_runtime_and_the_plugins", &[CLANG_OFFLOAD], log);
    add("no_unused_driver_is_opened", &[CLANG_OFFLOAD, CLANG, GCC], no_driver);
    add("a_tool_sees_each_call_once", &[CLANG_OFFLOAD, GCC_DEVICE], tool_on_devices);
    add("a_tool_sees_each_call_once", &[CLANG, GCC, GCC_ON_LIBOMP], tool_on_the_host);
    add("a_tool_hears_of_forwarded_calls_from_the_runtime_alone", &[CLANG_OFFLOAD], tool_and_forwarding);
    add("a_callback_of_the_runtime_may_call_us", &[CLANG_OFFLOAD], |toolchain| {
        let ran = toolchain.run(LINKED, "region", &[("OMP_TOOL_LIBRARIES", &tool()), ("TOOL_CALLS", "1")]).succeeded();
        assert!(ran.stdout.starts_with(" (1 (8))"), "{ran:?}");
    });
    add("the_requirement_of_shared_memory_is_noticed", &[CLANG_OFFLOAD, CLANG_UNIFIED], |toolchain| {
        let ran = run(toolchain.command(&toolchain.build(SAME, Link::Shared)).envs([INFO])).succeeded();
        assert_eq!(ran.stderr.contains("in unified shared memory"), toolchain.name == CLANG_UNIFIED.name);
    });
    add("a_forwarded_fill_takes_little_host_memory", &[CLANG_OFFLOAD, CLANG_HSA, GCC_GCN], |toolchain| {
        let ran = toolchain.run(LINKED, "host_memory_of_fills", &[UNSERVED, INFO]).succeeded();
        let mebibytes: Vec<u32> = ran.stdout.lines().map(|line| line.parse().unwrap()).collect();
        assert!(matches!(mebibytes[..], [..16, ..16]) && ran.stderr.contains(r#"plugin="runtime""#), "{ran:?}");
    });
    add("a_tool_sees_each_call_once", &[CLANG_HSA, GCC_GCN], tool_on_devices);
    add("a_missing_memset_is_seeded_and_doubled", &[GCC_DEVICE], doubling);
    add("misuse_is_refused_and_boxes_arrive", &[CLANG_OFFLOAD, GCC_DEVICE], |toolchain| {
        for (scenario, settings) in
            [("misuse", &[][..]), ("boxes", &[]), ("misuse", &[UNSERVED]), ("boxes", &[UNSERVED])]
        {
            toolchain.run(LINKED, scenario, settings).succeeded();
        }
    });
    add("a_bad_free_does_not_reach_the_runtime", &[CLANG_OFFLOAD, GCC], |toolchain| {
        toolchain.run(LINKED, "bad_free", &[]).succeeded();
    });
    add("a_runtime_without_devices_leaves_only_the_host", &[CLANG, CLANG_NO_IMAGE, GCC, GCC_ON_LIBOMP], |toolchain| {
        let ran = toolchain.run(LINKED, "extension", &[("OMPMEM_HOST_DEVICES", "2")]).succeeded();
        assert_eq!((&*ran.stdout, ran.stderr.matches("set OMPMEM_MODE=standalone").count()), ("0\n", 1), "{ran:?}");
    });
    add("standalone_mode_numbers_our_devices", &[CLANG_OFFLOAD, CLANG, GCC], |toolchain| {
        let settings = [("OMPMEM_MODE", " Standalone"), ("OMPMEM_PLUGINS", "host"), ("OMPMEM_HOST_DEVICES", "2")];
        assert_eq!(toolchain.run(LINKED, "standalone", &settings).succeeded().stdout, "2\n");
    });
    add("extensions_work_behind_the_runtime", &[CLANG_OFFLOAD, GCC_DEVICE], |toolchain| {
        let ran = run(toolchain.command(&toolchain.build(LINKED, Link::Last)).arg("extension")).succeeded();
        assert_eq!(ran.stdout, toolchain.run(LINKED, "count", &[]).stdout);
    });
    add("libomp_may_pass_a_question_on_to_us", &[CLANG_NEW_LIBOMP], |toolchain| {
        let mut command = toolchain.command(&toolchain.build(SAME, Link::Without));
        let alone = run(command.envs([INFO])).succeeded();
        assert!(alone.stdout.contains("the host's UID: HOST, of 0"), "{alone:?}");
        assert_same(run(command.env("LD_PRELOAD", format!("libomp.so {}", library().display()))), &alone);
    });
    add("calls_work_at_every_stage_of_a_process", &[CLANG_OFFLOAD], |toolchain| {
        let ran = toolchain.run(LINKED, "count", &[("OUTSIDE_MAIN", "1")]).succeeded();
        assert_eq!((&*ran.stdout, &*ran.stderr), ("4\n4\n", ""));
        toolchain.run(LINKED, "forked", &[]).succeeded();
        for _ in 0..3 {
            assert_eq!(toolchain.run(LINKED, "exit_while_called", &[]).status.code(), Some(5));
        }
    });
    add("a_gpu_is_matched_by_whose_memory_it_has", &[GCC_CUDA], matched_by_pointer);
    add("a_plugin_serves_the_gpu", &[CLANG_GPU, GCC_GPU], |toolchain| {
        for scenario in ["misuse", "large_fill", "extension"] {
            let stderr = toolchain.run(LINKED, scenario, &[INFO]).succeeded().stderr;
            assert!(stderr.contains("number=0 plugin=") && !stderr.contains("plugin=\"runtime\""), "{stderr}");
            toolchain.run(LINKED, scenario, &[("OMPMEM_PLUGINS", "host")]).succeeded();
        }
    });
    add("a_tool_that_aborts_on_a_memset_works_as_it_does_alone", &[CLANG_OFFLOAD, CLANG_CUDA], older_tool);
    add("a_block_in_llvms_own_cache_is_not_lost", &[CLANG_HSA], |toolchain| {
        let command = || on_a_large_gpu(toolchain, "nearly_full");
        run(&mut command()).succeeded();
        run(command().env("LD_PRELOAD", library())).succeeded();
    });
    add("the_checker_turns_llvms_own_cache_off", &[CLANG_HSA], |toolchain| {
        let accepted = |check| {
            let mut command = on_a_large_gpu(toolchain, "after_unmapping");
            run(command.env("LD_PRELOAD", library()).env("OMPMEM_CHECK", check)).stdout
        };
        let unchecked = accepted("off");
        let expected = if unchecked.starts_with("19:") { ["19: 0 0\n"; 2] } else { ["22: 0 1\n", "22: 0 0\n"] };
        assert_eq!([unchecked, accepted("on")], expected);
    });
    add("a_directive_may_name_omp_default_device", &[GCC_DEVICE], default_device_in_a_directive);
    add("omp_default_device_is_ours_in_standalone_mode", &[GCC_16], default_device_of_our_own);
    add("events_are_as_those_of_the_runtime_alone", &[CLANG_OFFLOAD], events_as_alone);
    add("a_tools_initializer_may_wait_for_a_thread_that_calls", &[GCC, GCC_DEVICE], |toolchain| {
        let settings = [("OMP_TOOL_LIBRARIES", &*tool()), ("TOOL_JOINS", "1")];
        assert!(toolchain.run(LINKED, "work", &settings).succeeded().stderr.contains("tool: joined"));
    });
    tests
}

/// It printed what the program alone prints, our routines did its work, and they refused nothing.
#[track_caller]
fn assert_same(with_us: Ran, alone: &Ran) {
    let Ran { command, stdout, stderr, .. } = with_us.succeeded();
    assert!(!stdout.is_empty());
    assert_eq!(stdout, alone.stdout);
    assert!(stderr.contains("the OpenMP runtime numbers the devices"), "{stderr}");
    assert!(!stderr.lines().any(|line| line.starts_with("omp") || line.starts_with("WARN")), "{stderr}");
    let (_, result) = RESULTS.iter().find(|(file, _)| command.contains(file)).expect("a program with a known result");
    assert!(stdout.contains(result) || stderr.contains(result), "{result:?} is not in {stdout}{stderr}");
}

fn compare(toolchain: Toolchain, file: &str, settings: &[(&str, &str)]) -> Ran {
    let command = |link| {
        let mut command = toolchain.command(&toolchain.build(file, link));
        command.envs(settings.iter().copied().chain([INFO]));
        command
    };
    let alone = run(&mut command(Link::Without)).succeeded();
    assert!(!alone.stderr.contains("ompmem"));
    assert_same(run(command(Link::Without).env("LD_PRELOAD", library())), &alone);
    assert_same(run(&mut command(Link::Shared)), &alone);
    alone
}

fn prints_the_same(toolchain: Toolchain, file: &str) {
    let stdout = compare(toolchain, file, &[]).stdout;
    assert_eq!(stdout.split_whitespace().find_map(|word| word.parse().ok()), Some(toolchain.devices()), "{stdout}");
}

fn with_other_settings(toolchain: Toolchain) {
    compare(toolchain, SAME, &[UNSERVED]);
    assert!(compare(toolchain, SAME, &[("OMP_DEFAULT_DEVICE", "3")]).stdout.contains("default 3"));
    // LLVM 19 counts its devices even then.
    let disabled = compare(toolchain, SAME, &[("OMP_TARGET_OFFLOAD", "disabled")]).stdout;
    assert!(disabled.contains("in a region: initial 1"), "{disabled}");
}

fn linked_statically(toolchain: Toolchain) {
    let [alone, linked] =
        [Link::Without, Link::Static].map(|link| run(toolchain.command(&toolchain.build(STENCIL, link)).envs([INFO])));
    assert_same(linked, &alone);
}

fn stencil(toolchain: Toolchain) {
    let alone = compare(toolchain, STENCIL, &[]);
    assert_same(GCC.run(STENCIL, "32", &[INFO]), &alone);
}

fn loaded_later(toolchain: Toolchain) {
    let loader = plain("gcc-12", "dropin-loader", &["tests/dropin/loader.c"]);
    let load = |before: &[&str], preload: bool| {
        let mut command = toolchain.command(&loader);
        command.args(before).arg(toolchain.build(SAME, Link::Module)).envs([INFO, ("OMPMEM_PLUGINS", "host")]);
        run(command.envs(preload.then(|| ("LD_PRELOAD", library()))))
    };
    let alone = load(&[], false).succeeded();
    assert_same(load(&[], true), &alone);
    assert_same(load(&["ask"], true), &alone);
}

/// The libraries of two compilers each keep their own runtime's devices, also if ours are in use.
fn two_runtimes(gcc: Toolchain) {
    const MODULE: &str = "tests/dropin/same_module.c";
    let loader = plain("gcc-12", "dropin-loader", &["tests/dropin/loader.c"]);
    let [of_gcc, of_clang] = [gcc, CLANG_OFFLOAD].map(|toolchain| toolchain.build(MODULE, Link::Module));
    let [for_gcc, for_clang] = [gcc, CLANG_OFFLOAD].map(|toolchain| {
        toolchain
            .command(&loader)
            .get_envs()
            .find(|(name, _)| *name == "LD_LIBRARY_PATH")
            .unwrap()
            .1
            .unwrap()
            .to_owned()
    });
    // LLVM's folder has libomp under libgomp's name.
    let folders = [for_gcc, "/usr/lib/x86_64-linux-gnu".into(), for_clang];
    // The other order does not work alone: GCC's library would get its device numbers from libomp.
    let order = [&of_gcc, &of_clang, &of_gcc, &of_clang];
    let load = |before: &[&str], preload: bool| {
        let mut command = gcc.command(&loader);
        command.args(before).args(order).env("LD_LIBRARY_PATH", folders.join(":".as_ref()));
        run(command.env("OMPMEM_PLUGINS", "host").envs(preload.then(|| ("LD_PRELOAD", library())))).succeeded()
    };
    let alone = load(&[], false).stdout;
    assert!(alone.matches("read 7").count() == 4 && alone.matches("4 devices").count() == 2, "{alone}");
    assert_eq!(load(&[], true).stdout, alone);
    assert_eq!(load(&["use"], true).stdout, alone);
}

fn log(toolchain: Toolchain) {
    let served = toolchain.run(LINKED, "work", &[INFO]).succeeded().stderr;
    for text in ["libomp.so.5\" role=\"tasks\"", "/libomptarget.so", "role=\"devices\"", "number=0 plugin=\"host\""] {
        assert!(served.contains(text), "{text} is not in {served}");
    }
    assert!(!served.contains("number=1"), "a device that is not used is not matched: {served}");
    let forwarded = toolchain.run(LINKED, "work", &[INFO, UNSERVED]).succeeded().stderr;
    assert!(
        forwarded.contains("number=0 plugin=\"runtime\"") && forwarded.contains("leaves out the host"),
        "{forwarded}"
    );
}

fn no_driver(toolchain: Toolchain) {
    let opened_by_us = |mode| {
        let log = toolchain
            .run(
                LINKED,
                "work",
                &[("LD_DEBUG", "files"), ("OMPMEM_MODE", mode), ("OMPMEM_PLUGINS", "cuda,opencl,host")],
            )
            .succeeded()
            .stderr;
        log.lines().filter(|line| line.contains("dynamically loaded by") && line.contains("/libompmem.so")).count()
    };
    assert_eq!(opened_by_us("auto"), 0);
    assert!(opened_by_us("standalone") > 0, "the check sees the drivers that we do look for");
}

/// libgomp's devices are those of the CUDA test driver, in the other order.
fn matched_by_pointer(toolchain: Toolchain) {
    let run = |file, link, scenario| {
        run(toolchain.command(&toolchain.build(file, link)).arg(scenario).envs([INFO])).succeeded()
    };
    let linked = run(SAME, Link::Shared, "");
    for text in [r#"number=0 plugin="cuda" name="Test GPU 1""#, r#"number=1 plugin="cuda" name="Test GPU 0""#] {
        assert!(linked.stderr.contains(text), "{linked:?}");
    }
    assert_same(linked, &run(SAME, Link::Without, ""));
    for scenario in ["misuse", "boxes", "large_fill"] {
        assert!(run(LINKED, Link::Shared, scenario).stderr.contains("test device: 0 bytes uploaded, 0 copies"));
    }
}

/// The events of each call, after checking that the tool and each device start and end once.
fn events(toolchain: Toolchain, settings: &[(&str, &str)]) -> String {
    let tool = tool();
    let settings = [settings, &[("OMP_TOOL_LIBRARIES", &*tool)]].concat();
    let Ran { stdout, stderr, .. } = toolchain.run(LINKED, "events", &settings).succeeded();
    let told: Vec<_> = stderr.lines().filter_map(|line| line.strip_prefix("tool: ")).collect();
    assert!(told.starts_with(&["start", "initialize"]) && told.ends_with(&["finalize"]), "{told:?}");
    assert_eq!(told.iter().collect::<std::collections::BTreeSet<_>>().len(), told.len(), "{told:?}");
    assert_eq!(
        told.contains(&"device 0") && told.contains(&"end of device 0"),
        stdout.contains("associate"),
        "{told:?}"
    );
    stdout.replace('\n', ";")
}

fn tool_on_devices(toolchain: Toolchain) {
    let expected = "alloc (1);memset (8);memcpy (3);rect (2);fill (8);associate (5);disassociate (6);free (4);";
    // libgomp first allocates a heap for an image for AMD.
    let first = if toolchain.name == GCC_GCN.name { "alloc (1) (1)" } else { "alloc (1)" };
    assert_eq!(events(toolchain, &[]), expected.replace("alloc (1)", first));
}

fn tool_on_the_host(toolchain: Toolchain) {
    let expected = "alloc (1);memset (8);memcpy (7);rect (9);fill (8);free (4);";
    assert_eq!(events(toolchain, &[("OMPMEM_OMPT", "6.0")]), expected);
}

/// The tool prints the devices and the caller of each event, and whether its id is new.
fn events_as_alone(toolchain: Toolchain) {
    let (program, tool) = (toolchain.build("tests/dropin/valid.c", Link::Without), tool());
    let [alone, in_front] = [None, Some(("LD_PRELOAD", library()))].map(|preload| {
        let mut command = toolchain.command(&program);
        run(command.arg("events").envs(preload).envs([("OMP_TOOL_LIBRARIES", &*tool), ("TOOL_TELLS_ALL", "1")]))
            .succeeded()
            .stdout
    });
    assert!(alone.contains("\n2 of 4096 from") && alone.contains("in the program"), "{alone}");
    assert_eq!(in_front, alone);
}

/// Like Score-P, it also aborts on an operation on the host, which it has not been told of as a device.
fn older_tool(toolchain: Toolchain) {
    let tool = plain("gcc-12", "older-tool.so", &["-shared", "-fPIC", "-DAS_SCORE_P", "tests/tools/older.c"]);
    let program = toolchain.build("tests/dropin/older_tool.c", Link::Without);
    let told = |settings: &[(&str, &str)]| {
        run(toolchain.command(&program).env("OMP_TOOL_LIBRARIES", &tool).envs(settings.iter().copied()))
            .succeeded()
            .stdout
    };
    let library = library();
    let (alone, in_front) = (told(&[]), ("LD_PRELOAD", library.to_str().unwrap()));
    assert!(alone.contains("routines 1 2 3 4\nhost\n"), "{alone}");
    for setting in [("OMPMEM_SUMMARY", "off"), ("OMPMEM_SUMMARY", "on"), ("OMPMEM_CHECK", "memory")] {
        // Alone, a memset is an upload.
        assert_eq!(told(&[in_front, setting]), alone.replace("routines 1 2", "routines 1"), "{setting:?}");
    }
    // Our device 0 is not the one that libomptarget has announced.
    let standalone =
        [in_front, ("OMPMEM_MODE", "standalone"), ("OMPMEM_PLUGINS", "host"), ("OMPMEM_HOST_DEVICES", "1")];
    assert_eq!(told(&standalone), alone.replace("routines 1 2 3 4", "routines"));
}

fn on_a_large_gpu(toolchain: Toolchain, scenario: &str) -> Command {
    let mut command = toolchain.command(&toolchain.build("tests/dropin/large_gpu.c", Link::Without));
    command.arg(scenario).env("TEST_GPU_MEMORY", (64_u64 << 30).to_string());
    command
}

fn default_device_in_a_directive(_: Toolchain) {
    let libgomp = plain("gcc-12", "libgomp.so.16", &["-shared", "-fPIC", "tests/dropin/libgomp_16.c"]);
    let arguments =
        [DEFAULT_DEVICE, "-fopenmp", "-foffload=disable", "-DRUNTIME=\"\"", "-DNO_REGIONS", "-Wl,--as-needed"];
    let program = plain("gcc-12", "default-device", &[&arguments[..], &[libgomp.to_str().unwrap()]].concat());
    let mut command = without_settings(&program);
    let summary =
        run(command.arg("directive").env("LD_PRELOAD", library()).env("OMPMEM_TOP", "all")).succeeded().stderr;
    assert!(summary.lines().any(|line| line.split_whitespace().take(3).eq(["target", "1", "1"])), "{summary}");
}

fn default_device_of_our_own(toolchain: Toolchain) {
    let settings = [("OMPMEM_MODE", "standalone"), ("OMPMEM_PLUGINS", "host"), ("OMPMEM_HOST_DEVICES", "2")];
    toolchain.run(DEFAULT_DEVICE, "routines", &settings).succeeded();
}

/// libomptarget reports a rectangle row by row, and up to LLVM 22 a memset as an upload.
fn tool_and_forwarding(toolchain: Toolchain) {
    let expected =
        "alloc (1);memset (2);memcpy (3);rect (2) (2) (2) (2);fill (2);associate (5);disassociate (6);free (4);";
    assert_eq!(events(toolchain, &[UNSERVED]).replace("memset (8)", "memset (2)"), expected);
}

/// Each fill of 12 MiB is a seed of about 2 KiB and 13 or 14 copies of up to 4 MiB.
fn doubling(toolchain: Toolchain) {
    let stderr = toolchain.run(LINKED, "large_fill", &[]).succeeded().stderr;
    assert_eq!(stderr, "test device: 4094 bytes uploaded, 27 copies\n");
}
