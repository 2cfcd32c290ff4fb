//! A program cannot tell that its freed blocks are cached: by their bytes, by their bounds, or by the memory that other
//! libraries and processes find.

use crate::SERVED;
use libtest_mimic::Trial;
use std::path::PathBuf;
use std::process::Command;
use support::common::{Ran, run};
use support::drivers::gpu;
use support::toolchains::*;

const ON_CUDA: &[Toolchain] = &[CLANG_CUDA, GCC_NVPTX, CLANG_GPU, GCC_GPU];
const ON_TEST_DRIVERS: &[Toolchain] = &[CLANG_CUDA, GCC_NVPTX, CLANG_HSA, GCC_GCN];
const ON_ANY_DRIVER: &[Toolchain] = &[CLANG_CUDA, GCC_NVPTX, CLANG_HSA, GCC_GCN, CLANG_GPU, GCC_GPU];
const ON_THE_HEAP: &[Toolchain] = &[CLANG_OFFLOAD, GCC];
const UNSERVED: (&str, &str) = ("OMPMEM_MAPS", "off");
const PROFILED: (&str, &str) = ("OMPMEM_SUMMARY", "on");
const CHECKED: (&str, &str) = ("OMPMEM_CHECK", "on");
const EXPIRING: (&str, &str) = ("OMPMEM_CACHE_EXPIRY", "on");
const INFO: (&str, &str) = ("OMPMEM_LOG", "info");

type Settings<'a> = &'a [(&'a str, &'a str)];

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    // Each passes alone, with ompmem in front, and with each of these settings too.
    let scenarios: [(_, _, Settings); _] = [
        ("free_waits", ON_CUDA, &[UNSERVED, CHECKED]),
        ("small_free", &[CLANG_CUDA], &[UNSERVED]),
        ("context_is_current", ON_CUDA, &[UNSERVED]),
        ("looked_up", ON_ANY_DRIVER, &[UNSERVED, CHECKED]),
        ("like_the_cuda_runtime", ON_CUDA, &[UNSERVED]),
        ("new_blocks_are_zero", ON_ANY_DRIVER, &[UNSERVED, PROFILED]),
        ("beside_an_upload", ON_ANY_DRIVER, &[PROFILED]),
        ("written_by_a_library", ON_CUDA, &[PROFILED]),
        ("heap_is_zero", ON_THE_HEAP, &[]),
        ("exact_bounds", ON_CUDA, &[UNSERVED]),
        ("freed_by_others", &[ON_ANY_DRIVER, ON_THE_HEAP].concat(), &[UNSERVED, CHECKED]),
    ];
    for (scenario, toolchains, variants) in scenarios {
        let body = move |it| passes(it, scenario, &[], variants);
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(scenario, body)));
    }
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain)| {
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, body)));
    };
    add("a_linked_library_has_the_memory", ON_TEST_DRIVERS, |it| {
        let is_amd = [CLANG_HSA.name, GCC_GCN.name].contains(&it.name);
        let module = linked_library(Some(if is_amd { "hsa" } else { "cuda" }));
        let mut settings = vec![("MODULE", module.to_str().unwrap())];
        // A build with HIP loads its test driver, which has HSA's symbols too. The runtime must not get a second one.
        let path = (is_amd && cfg!(feature = "hip")).then(|| it.path_with_hip_driver());
        // Its plugin cannot be called from inside HSA, so only the expiry thread can empty its cache.
        settings.extend(path.iter().flat_map(|path| [("LD_LIBRARY_PATH", &**path), EXPIRING]));
        passes(it, "linked", &settings, &[UNSERVED]);
    });
    add("freed_to_the_heap", ON_THE_HEAP, |it| {
        passes(it, "freed_to_the_heap", &[("MODULE", linked_library(None).to_str().unwrap())], &[CHECKED]);
    });
    add("unused_blocks_expire", ON_TEST_DRIVERS, |it| passes(it, "expires", &[EXPIRING], &[]));
    add("ranks_do_not_starve_each_other", ON_ANY_DRIVER, |it| {
        for start in [run, served] {
            let device = tempfile::NamedTempFile::new().unwrap();
            let settings = [EXPIRING, ("TEST_GPU_SHARED", device.path().to_str().unwrap())];
            start(&mut command(it, "ranks", &settings)).succeeded();
        }
    });
    add("an_upload_spares_the_fill", &[CLANG_CUDA, GCC_NVPTX], |it| {
        served(&mut command(it, "fills", &[])).succeeded();
    });
    add("ranks_upload_a_small_blocks_zeroes", &[CLANG_CUDA, GCC_NVPTX], |it| {
        served(&mut command(it, "small_block_among_ranks", &[("MPI_LOCALNRANKS", "2")])).succeeded();
    });
    add("an_error_is_not_hidden", &[GCC_NVPTX, GCC_GPU], |it| {
        for (scenario, message) in [("copy_too_long", "invalid size"), ("copy_after_free", "cuMemGetAddressRange")] {
            for start in [run, served] {
                let ran = start(&mut command(it, scenario, &[]));
                assert!(ran.status.code() == Some(1) && ran.stderr.contains(message), "{ran:?}");
            }
        }
    });
    tests
}

fn command(toolchain: Toolchain, scenario: &str, settings: Settings) -> Command {
    let mut command = toolchain.command(&toolchain.build("tests/dropin/cache.c", Link::Without));
    command.arg(scenario).env("TEST_GPU_MEMORY", "0x40000000").envs(settings.iter().copied());
    command
}

/// Every scenario passes alone, so it shows something only if ompmem has served the blocks.
fn served(command: &mut Command) -> Ran {
    logs(command, SERVED)
}

fn logs(command: &mut Command, words: &str) -> Ran {
    let ran = run(command.env("LD_PRELOAD", library()).envs([INFO]));
    assert!(ran.stderr.contains(words), "{words:?} is not in the log of {ran:?}");
    ran
}

#[track_caller]
fn passes(toolchain: Toolchain, scenario: &str, settings: Settings, variants: Settings) {
    run(&mut command(toolchain, scenario, settings)).succeeded();
    let is_on_the_heap = ON_THE_HEAP.iter().any(|it| it.name == toolchain.name);
    let words = if is_on_the_heap { r#"plugin="host""# } else { SERVED };
    logs(&mut command(toolchain, scenario, settings), words).succeeded();
    for variant in [None].into_iter().chain(variants.iter().copied().map(Some)) {
        let ran = run(command(toolchain, scenario, settings).env("LD_PRELOAD", library()).envs(variant)).succeeded();
        assert!(variant.is_some() || !ran.stderr.contains("omp"), "{ran:?}");
    }
}

/// `linked_library.c`, for this test driver or only for the heap.
fn linked_library(driver: Option<&str>) -> PathBuf {
    let mut arguments = vec!["-shared", "-fPIC", "tests/dropin/linked_library.c"];
    if let Some(name) = driver {
        arguments.extend(["-DON_DRIVER", gpu::driver(name).unwrap().to_str().unwrap()]);
        arguments.extend((name == "hsa").then_some("-DON_HSA"));
    }
    plain("gcc-12", &format!("linked-library-{}.so", driver.unwrap_or("heap")), &arguments)
}
