//! The device heap: its source on the host, real images through libgomp and NVIDIA's linker, and programs on a GPU.

use libtest_mimic::Trial;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use support::common::{self, Ran, run, scratch, trial};
use support::toolchains::*;

const HEAP: &str = "tests/dropin/heap.c";
const FORTRAN: &str = "tests/dropin/heap_region.F90";
const REGION_ENDS: &str = "tests/dropin/heap_region_ends.c";
const HAS_HEAP: &str = "an image has ompmem's device heap";
const INFO: (&str, &str) = ("OMPMEM_LOG", "info");
/// The slots, and a bit for each.
const HEAP_BYTES: u64 = (8 << 20) + (2 << 10);
/// It names programs, separated by colons, that other releases of GCC have built for NVIDIA's GPUs.
const FURTHER_PROGRAMS: &str = "OMPMEM_TEST_GCC_IMAGES";

pub fn trials() -> Vec<Trial> {
    let mut tests = vec![trial("no_slot_is_given_out_twice_on_the_host", &["g++-12"], || {
        let arguments = ["-O2", "-pthread", "tests/dropin/heap_host.cpp"];
        run(&mut Command::new(plain("g++-12", "heap-host", &arguments))).succeeded();
    })];
    let has_compilers =
        common::dependency("offload").is_some() && ["gcc-11", "gfortran-12"].map(common::installed) == [true; 2];
    let mut add = |name: &str, is_usable: bool, body: fn(Toolchain)| {
        let ignore_if_unusable = |test: Trial| if is_usable { test } else { test.with_ignored_flag(true) };
        tests.extend(GCC_NVPTX.tests(name, body).map(ignore_if_unusable));
    };
    add("a_c_image_of_gcc_11_links", has_compilers, |_| links(&offloaded("gcc-11", "-fopenmp", HEAP)));
    add("a_c_image_of_gcc_12_links", has_compilers, |_| links(&offloaded("gcc-12", "-fopenmp", HEAP)));
    add("a_fortran_image_links", has_compilers, |_| links(&offloaded("gfortran-12", "-fopenmp", FORTRAN)));
    add("only_an_image_without_tasks_gets_the_gpus_barrier", has_compilers, hardware_barrier);
    add("whole_lines_are_fetched_while_no_kernel_uses_lanes", has_compilers, |_| {
        let [without_simd, with_simd] = [REGION_ENDS, HEAP].map(|file| offloaded("gcc-12", "-fopenmp", file));
        for (program, settings, sizes) in [
            (&without_simd, &[][..], "64 128 64 "),
            (&with_simd, &[], "64 64 64 "),
            (&without_simd, &[("OMPMEM_DEVICE_HEAP", "off")], "64 64 64 "),
            (&without_simd, &[("CHOSEN_BYTES", "32")], "64 32 32 "),
            (&without_simd, &[("CHOSEN_BYTES", "128")], "64 128 128 "),
        ] {
            assert_eq!(
                load_and_run(program, "fetch_sizes", true, settings).0.succeeded().stdout,
                sizes,
                "{settings:?}"
            );
        }
    });
    add("further_images_link", std::env::var_os(FURTHER_PROGRAMS).is_some(), |_| {
        std::env::split_paths(&std::env::var_os(FURTHER_PROGRAMS).unwrap()).for_each(|program| links(&program));
    });
    add("only_blocks_that_end_with_their_kernel_are_ours", has_compilers, only_libgomps_blocks);
    add("an_image_is_left_unchanged_and_the_log_says_why", has_compilers, left_unchanged);
    add("an_image_that_fails_alone_fails_alike", has_compilers, |_| {
        let (program, rejected) = (offloaded("gcc-12", "-fopenmp", HEAP), [("TEST_GPU_LINK_REJECTS", "GOMP_teams4")]);
        let [alone, ours] = [false, true].map(|is_preloaded| load(&program, is_preloaded, &rejected).0);
        assert!(alone.stderr.contains("rejected text") && !alone.status.success(), "{alone:?}");
        assert_eq!((ours.status, ours.stderr), (alone.status, alone.stderr));
    });
    for scenario in ["concurrent", "barriers", "teams", "two_images"] {
        tests.extend(GCC_GPU.tests(scenario, move |it| {
            let [alone, ours] = on_gpu(it, scenario);
            assert_eq!(ours, alone);
        }));
    }
    tests.extend(GCC_GPU.tests("a_region_ends_when_all_its_threads_have", |it| {
        let mut command = it.command(&it.build(REGION_ENDS, Link::Without));
        run(&mut command).succeeded();
        assert!(run(command.env("LD_PRELOAD", library()).envs([INFO])).succeeded().stderr.contains(HAS_HEAP));
    }));
    tests.extend(GCC_GPU_AS_LIBGOMP.tests("no_slot_is_given_out_twice", |it| drop(on_gpu(it, "stress"))));
    tests.extend(GCC_GPU_AS_LIBGOMP.tests("a_full_heap_falls_back_to_cudas", |it| {
        let [_, ours] = on_gpu(it, "full");
        let in_heap = Vec::from_iter(ours.lines().map(|line| line.strip_suffix(" of 20384").unwrap().parse().unwrap()));
        assert!(matches!(in_heap[..], [12288..=16384, 12288..=16384]), "{ours}");
    }));
    tests
}

/// What a scenario prints alone, and with our heap.
fn on_gpu(toolchain: Toolchain, scenario: &str) -> [String; 2] {
    let mut command = toolchain.command(&toolchain.build(HEAP, Link::Without));
    let alone = run(command.arg(scenario).env("MODULE", toolchain.build(HEAP, Link::Module))).succeeded();
    let ours = run(command.env("LD_PRELOAD", library()).envs([INFO])).succeeded();
    assert!(ours.stderr.contains(HAS_HEAP) && !ours.stderr.contains("keeps CUDA's device heap"), "{ours:?}");
    [alone.stdout, ours.stdout]
}

/// Builds a program with GCC's real offload compiler.
fn offloaded(compiler: &str, options: &str, file: &str) -> PathBuf {
    let (root, version) = (common::dependency("offload/usr").unwrap(), &compiler[compiler.len() - 2..]);
    let search = format!("PATH={}/bin:{}", root.display(), std::env::var("PATH").unwrap());
    let tools = format!("-B{}/lib/gcc/x86_64-linux-gnu/{version}/", root.display());
    let name = format!("{compiler}{options}-{file}").replace(['/', ' '], "-");
    built(name, |name| {
        let mut command = Command::new("env");
        command.current_dir(common::source("")).args([&search, compiler, &tools, "-O1", file]).args(options.split(' '));
        command.args(["-foffload=nvptx-none=-latomic -lgfortran -lm", "-fcf-protection=none", "-no-pie", "-o"]);
        run(command.arg(scratch().join(name))).succeeded();
        scratch().join(name)
    })
}

/// One object of an image, as the driver's linker has got it.
#[derive(PartialEq, Eq, Hash)]
struct Object {
    options: String,
    ptx: String,
}

/// Lets libgomp link and load a program's image on the test driver. Returns what the driver has loaded.
fn load(program: &Path, is_preloaded: bool, settings: &[(&str, &str)]) -> (Ran, Vec<Object>) {
    load_and_run(program, "one_region", is_preloaded, settings)
}

/// The same before another scenario of `regions.c`.
fn load_and_run(program: &Path, scenario: &str, is_preloaded: bool, settings: &[(&str, &str)]) -> (Ran, Vec<Object>) {
    let folder = tempfile::tempdir().unwrap();
    let (image, loaded, file) =
        (folder.path().join("image"), folder.path().join("loaded"), std::fs::read(program).unwrap());
    let strings = file.split_inclusive(|&byte| byte == 0);
    std::fs::write(&image, Vec::from_iter(strings.filter(|it| it.starts_with(b"// BEGIN PREAMBLE"))).concat()).unwrap();
    let mut command = GCC_NVPTX.command(&GCC_NVPTX.build("tests/dropin/regions.c", Link::Without));
    command.arg(scenario).envs([("TEST_GPU_IMAGE", &image), ("TEST_GPU_LOADED", &loaded)]);
    let ran = run(command.envs(settings.iter().copied()).envs(is_preloaded.then(|| ("LD_PRELOAD", library()))));
    let loaded = std::fs::read_to_string(loaded).unwrap_or_default();
    let objects = loaded.split_terminator('\0').map(|object| object.split_once('\n').unwrap());
    (ran, objects.map(|(options, ptx)| Object { options: options.into(), ptx: ptx.into() }).collect())
}

/// The image as it is loaded alone, and with our heap.
fn before_and_after(program: &Path) -> [Vec<Object>; 2] {
    let [(alone, before), (ours, after)] = [false, true].map(|is_preloaded| load(program, is_preloaded, &[INFO]));
    alone.succeeded();
    assert!(ours.stderr.contains(HAS_HEAP) && ours.status.success(), "{ours:?}");
    [before, after]
}

/// Links objects with NVIDIA's tools. Returns the bytes of global memory, and what each kernel needs but for its stack.
fn link(objects: &[Object]) -> (u64, BTreeMap<String, String>) {
    let tool = |name: &str| Command::new(common::dependency("ptxas/bin").unwrap().join(name));
    let compile = |object: &Object| {
        let name = format!("ptx-{:x}.cubin", BuildHasherDefault::<DefaultHasher>::new().hash_one(object));
        built(name, |name| {
            let (source, cubin) = (tempfile::NamedTempFile::with_suffix(".ptx").unwrap(), scratch().join(name));
            std::fs::write(&source, &object.ptx).unwrap();
            let mut ptxas = tool("ptxas");
            ptxas.args(["-c", "-arch=sm_90"]).args(object.options.split_whitespace()).arg(source.path());
            run(ptxas.arg("-o").arg(&cubin)).succeeded();
            cubin
        })
    };
    let (mut nvlink, output) = (tool("nvlink"), tempfile::NamedTempFile::with_suffix(".cubin").unwrap());
    nvlink.args(["-v", "-arch=sm_90"]).args(objects.iter().map(compile));
    let report = run(nvlink.arg("-o").arg(output.path())).succeeded().stderr;
    let global = report.split_once(" bytes gmem").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
    let kernels = report.split("Function properties for '").skip(1).map(|kernel| {
        let needs = kernel.split_once("used ").unwrap().1.lines().next().unwrap().split(", ");
        (kernel.split('\'').next().unwrap().into(), needs.filter(|it| !it.ends_with("stack")).collect())
    });
    (global, kernels.collect())
}

/// The rewritten image links, and its kernels have the registers from which libgomp derives the number of teams.
fn links(program: &Path) {
    let [(global_before, before), (global_after, after)] = before_and_after(program).map(|image| link(&image));
    assert!(!before.is_empty() && before.values().all(|needs| needs.contains("registers")), "{before:?}");
    assert_eq!(after, before);
    assert!(
        (HEAP_BYTES..HEAP_BYTES + 1024).contains(&(global_after - global_before)),
        "{global_before} {global_after}"
    );
}

fn only_libgomps_blocks(_: Toolchain) {
    let [before, after] = before_and_after(&offloaded("gcc-12", "-fopenmp", HEAP));
    let defining = |name: &str| after.iter().find(|it| it.ptx.contains(&format!("FUNCTION DEF: {name}\n"))).unwrap();
    let calls = |name: &str, callee: &str| defining(name).ptx.contains(&format!(",{callee},"));
    assert!(calls("gomp_new_team", "gomp_malloc") && calls("gomp_malloc", "ompmem_malloc"));
    assert!(calls("omp_init_allocator", "ompmem_original_gomp_malloc") && !calls("omp_init_allocator", "gomp_malloc"));
    assert!(calls("ompmem_original_gomp_malloc", "__nvptx_malloc") && calls("__nvptx_malloc", "malloc"));
    assert_eq!(after.iter().filter(|it| it.ptx.contains("ompmem_malloc")).count(), 2, "alloc.c and the heap");
    // Narrowed fences without these wide ones would order less than before.
    let barrier = &defining("gomp_team_barrier_wait_end").ptx;
    let counts =
        ["FUNCTION DEF: ", ")\n{\nmembar.sys;\n", "\nmembar.sys;\nret;\n"].map(|it| barrier.matches(it).count());
    assert!(barrier.contains("membar.cta;") && counts == [10; 3], "{counts:?}");
    // The driver's cache has the objects that are as before.
    let [before_fortran, after_fortran] = before_and_after(&offloaded("gfortran-12", "-fopenmp", FORTRAN));
    assert!(before.contains(defining("GOMP_task")) && after_fortran[0] == before_fortran[0]);
    assert_eq!(
        before_fortran.iter().filter(|it| !after_fortran.contains(it)).count(),
        5,
        "alloc.c, bar.c, team.c, free.c and realloc.c"
    );
    // Only a team's last function has lost its wide fences.
    let wide_fences = |image: &[Object]| {
        image.iter().find(|it| it.ptx.contains("DEF: gomp_free_thread\n")).unwrap().ptx.matches("membar.sys").count()
    };
    assert_eq!([wide_fences(&before), wide_fences(&after)], [8, 6]);
}

fn hardware_barrier(_: Toolchain) {
    let has_it = |program: &Path| before_and_after(program)[1].iter().any(|it| it.ptx.contains("$ompmem_as_before:"));
    for compiler in ["gcc-11", "gcc-12"] {
        let plain = offloaded(compiler, "-fopenmp", REGION_ENDS);
        assert!(has_it(&plain), "{compiler}");
        links(&plain);
    }
    for directive in ["TASK", "TASKLOOP", "CANCEL"] {
        assert!(!has_it(&offloaded("gcc-12", &format!("-fopenmp -DWITH_{directive}"), REGION_ENDS)), "{directive}");
    }
}

fn left_unchanged(_: Toolchain) {
    let usual = offloaded("gcc-12", "-fopenmp", HEAP);
    let sanitizer = ("NV_SANITIZER_INJECTION_PORT_BASE", "1");
    let own_malloc = offloaded("gcc-12", "-fopenmp", "tests/dropin/heap_own_malloc.c");
    for (program, settings, why) in [
        (&usual, &[("OMPMEM_DEVICE_HEAP", " Off")][..], "OMPMEM_DEVICE_HEAP is off"),
        (&usual, &[("OMPMEM_MAPS", "off")], "OMPMEM_MAPS is off"),
        (&usual, &[sanitizer], "a memory checker"),
        (&usual, &[sanitizer, ("OMPMEM_CACHE_LIMIT", "1G")], "a memory checker is to see the device's own heap"),
        (&usual, &[("TEST_GPU_LINK_REJECTS", "ompmem_malloc")], "rejected text"),
        (&usual, &[("TEST_GPU_LOAD_REJECTS", "ompmem_malloc")], "cuModuleLoadData returned 2"),
        (&own_malloc, &[], "its `malloc` is not newlib's"),
        (&offloaded("gfortran-12", "-fopenacc", FORTRAN), &[], "it starts no OpenMP teams"),
    ] {
        let (ours, loaded) = load(program, true, &[settings, &[INFO]].concat());
        assert!(ours.status.success() && ours.stderr.contains(why) && !ours.stderr.contains(HAS_HEAP), "{ours:?}");
        assert!(!loaded.is_empty() && loaded == load(program, false, &[]).1, "{why}");
    }
}
