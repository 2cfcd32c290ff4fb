//! The compilers and runtimes that programs are built with.

use crate::common::{self, Ran};
use crate::drivers::gpu;
use libtest_mimic::Trial;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

const LLVM_LIBRARIES: &str = "/usr/lib/llvm-22/lib";
const CUDA_HEADERS: &str = "cuda/nvidia/cuda_runtime/include";
const PTXAS: &str = "ptxas";
const GCC_PLUGIN: &str = "nvptx/usr/lib/x86_64-linux-gnu";
const HSA_HEADERS: &str = "rocr/include";
const GCC_AMD_PLUGIN: &str = "gcn/usr/lib/x86_64-linux-gnu";
const HOST_OFFLOAD: &str = "-fopenmp-targets=x86_64-pc-linux-gnu";
const ON_LIBOMPTARGET: &str = "-DRUNTIME=\"libomptarget.so\"";
const ON_LIBGOMP: &str = "-DRUNTIME=\"libgomp.so.1\"";
const ON_LIBOMP: &str = "-DRUNTIME=\"libomp.so.5\"";

#[derive(Clone, Copy)]
pub struct Toolchain {
    pub name: &'static str,
    compiler: &'static str,
    flags: &'static [&'static str],
    libraries: &'static [&'static str],
    devices: Devices,
    release: Release,
}

/// What its runtime finds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Devices {
    /// LLVM's host devices, or none.
    OfTheHost,
    /// The two of `gomp_device.c`.
    Test,
    /// The same, on the CUDA test driver.
    TestOnCuda,
    /// The two of the CUDA test driver, through the runtime's real plugin.
    TestDriver,
    /// The same on the HSA test driver.
    TestHsa,
    /// The first of the machine's GPUs.
    Gpu,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Release {
    /// LLVM 22 and GCC 12. Debian 12 gives that LLVM the libomp of 19.
    Installed,
    Llvm19,
    /// The installed compiler on a newer libomp.
    Libomp23,
    Gcc16,
    /// The command that this variable names. It makes programs that find their runtime by themselves.
    Given(&'static str),
}

const fn toolchain(name: &'static str, compiler: &'static str, flags: &'static [&'static str]) -> Toolchain {
    Toolchain { name, compiler, flags, libraries: &[], devices: Devices::OfTheHost, release: Release::Installed }
}

pub const CLANG_OFFLOAD: Toolchain = toolchain("clang_offload", "clang-22", &[HOST_OFFLOAD, ON_LIBOMPTARGET]);
pub const CLANG_UNIFIED: Toolchain =
    toolchain("clang_unified", "clang-22", &[HOST_OFFLOAD, ON_LIBOMPTARGET, "-DUNIFIED"]);
pub const CLANGXX_OFFLOAD: Toolchain =
    toolchain("clangxx_offload", "clang++-22", &[HOST_OFFLOAD, ON_LIBOMPTARGET, "-xc++"]);
pub const CLANG: Toolchain = toolchain("clang", "clang-22", &[ON_LIBOMP, "-DNO_MAPS"]);
pub const CLANG_NEW_LIBOMP: Toolchain =
    Toolchain { release: Release::Libomp23, flags: &["-DRUNTIME=\"libomp.so\"", "-DNO_MAPS"], ..CLANG };
/// libomptarget is loaded, but never started.
pub const CLANG_NO_IMAGE: Toolchain =
    Toolchain { name: "clang_no_image", libraries: &["-L/usr/lib/llvm-22/lib", "-lomptarget"], ..CLANG };
pub const FLANG_OFFLOAD: Toolchain = toolchain("flang_offload", "flang-22", &[HOST_OFFLOAD]);
pub const FLANG: Toolchain = toolchain("flang", "flang-22", &[]);
pub const GCC: Toolchain = toolchain("gcc", "gcc-12", &["-foffload=disable", ON_LIBGOMP]);
/// For the routines that GCC 12 lacks.
pub const GCC_16: Toolchain = Toolchain { release: Release::Gcc16, ..GCC };
pub const GFORTRAN: Toolchain = toolchain("gfortran", "gfortran", &["-foffload=disable"]);
pub const GCC_DEVICE: Toolchain = Toolchain {
    devices: Devices::Test,
    ..toolchain("gcc_device", "gcc-12", &["-foffload=disable", ON_LIBGOMP, "-DNO_REGIONS"])
};
pub const GCC_CUDA: Toolchain = Toolchain { name: "gcc_cuda", devices: Devices::TestOnCuda, ..GCC_DEVICE };
/// The same with a plugin whose maps ompmem intercepts. It is linked with the driver.
pub const GCC_LINKED: Toolchain = Toolchain { name: "gcc_linked", ..GCC_CUDA };
pub const GCC_NVPTX: Toolchain = Toolchain { name: "gcc_nvptx", devices: Devices::TestDriver, ..GCC };
pub const CLANG_CUDA: Toolchain = Toolchain {
    devices: Devices::TestDriver,
    ..toolchain("clang_cuda", "clang-22", &["--offload-arch=sm_86", "-nogpulib", ON_LIBOMPTARGET])
};
pub const GCC_GCN: Toolchain = Toolchain {
    devices: Devices::TestHsa,
    ..toolchain("gcc_gcn", "gcc-12", &["-foffload=disable", ON_LIBGOMP, "-DON_HSA"])
};
pub const CLANG_HSA: Toolchain = Toolchain {
    devices: Devices::TestHsa,
    ..toolchain("clang_hsa", "clang-22", &["--offload-arch=gfx908", "-nogpulib", ON_LIBOMPTARGET, "-DON_HSA"])
};
/// The commands of these two bring the flags for the GPU themselves.
pub const CLANG_GPU: Toolchain = Toolchain {
    devices: Devices::Gpu,
    release: Release::Given("OMPMEM_TEST_CLANG_GPU"),
    ..toolchain("clang_gpu", "clang-22", &[ON_LIBOMPTARGET, "-DON_GPU"])
};
pub const GCC_GPU: Toolchain = Toolchain {
    devices: Devices::Gpu,
    release: Release::Given("OMPMEM_TEST_GCC_GPU"),
    ..toolchain("gcc_gpu", "gcc-12", &[ON_LIBGOMP, "-DON_GPU"])
};
/// Its program's calls of `gomp_malloc` reach the device heap.
pub const GCC_GPU_AS_LIBGOMP: Toolchain =
    Toolchain { name: "as_libgomp_gcc_gpu", flags: &[ON_LIBGOMP, "-DON_GPU", "-DAS_LIBGOMP"], ..GCC_GPU };
pub const GFORTRAN_NVPTX: Toolchain =
    Toolchain { devices: Devices::TestDriver, ..toolchain("gfortran_nvptx", "gfortran", &["-foffload=disable"]) };
pub const GFORTRAN_GCN: Toolchain = Toolchain { name: "gfortran_gcn", devices: Devices::TestHsa, ..GFORTRAN_NVPTX };
pub const GFORTRAN_GPU: Toolchain = Toolchain {
    devices: Devices::Gpu,
    release: Release::Given("OMPMEM_TEST_GFORTRAN_GPU"),
    ..toolchain("gfortran_gpu", "gfortran", &[])
};
/// LLVM's folder has libomp under libgomp's name. It cannot run GCC's regions.
pub const GCC_ON_LIBOMP: Toolchain = Toolchain {
    libraries: &["-L/usr/lib/llvm-22/lib"],
    ..toolchain("gcc_on_libomp", "gcc-12", &["-foffload=disable", ON_LIBOMP, "-DNO_REGIONS", "-DNO_MAPS"])
};
/// libomp takes the tasks and libgomp the regions.
pub const GCC_LIBOMP_FIRST: Toolchain = Toolchain { name: "gcc_libomp_first", libraries: &["-l:libomp.so.5"], ..GCC };
/// libomp is there for the sake of some other library.
pub const GCC_LIBOMP_LAST: Toolchain =
    Toolchain { name: "gcc_libomp_last", libraries: &["-lgomp", "-l:libomp.so.5"], ..GCC };

/// How a program comes by ompmem.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Without,
    Shared,
    Static,
    /// After the runtime's libraries, which is the wrong order.
    Last,
    /// Without, and as a shared library.
    Module,
    /// Without, and with this `-fsanitize`.
    Sanitized(&'static str),
    /// Without, and with `MENDED` defined.
    Mended,
}

/// Compiles once for all tests of this process.
pub fn built(name: String, build: impl FnOnce(&str) -> PathBuf) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());
    let cell = BUILT.lock().unwrap().entry(name.clone()).or_default().clone();
    cell.get_or_init(|| build(&name)).clone()
}

pub fn plain(compiler: &str, name: &str, arguments: &[&str]) -> PathBuf {
    built(name.into(), |name| common::compile(compiler, name, arguments))
}

/// Builds `gomp_device.c` as the plugin for `vendor`'s GPUs in a folder of this name, and returns that.
fn test_device(name: &str, vendor: &str, arguments: &[&str]) -> PathBuf {
    let folder = common::scratch().join(name);
    std::fs::create_dir_all(&folder).unwrap();
    let arguments = [&["-shared", "-fPIC", "tests/dropin/gomp_device.c"], arguments].concat();
    plain("gcc-12", &format!("{name}/libgomp-plugin-{vendor}.so.1"), &arguments);
    folder
}

/// The folders of libgomp's plugin and of the CUDA test driver under it.
fn test_device_on_cuda(is_known: bool) -> [PathBuf; 2] {
    let (driver, headers) = (gpu::driver("cuda").unwrap(), common::dependency(CUDA_HEADERS).unwrap());
    let arguments = ["-DON_CUDA", "-isystem", headers.to_str().unwrap(), driver.to_str().unwrap(), "-DKEEPS_CONTEXT"];
    // Under AMD's name, ompmem does not look for its calls of CUDA.
    let plugin = match is_known {
        true => test_device("gomp-linked", "nvptx", &arguments),
        false => test_device("gomp-unknown", "gcn", &arguments[..4]),
    };
    [plugin, driver.parent().unwrap().into()]
}

/// An OMPT tool that prints what it is told.
pub fn tool() -> String {
    plain("gcc-12", "dropin-tool.so", &["-shared", "-fPIC", "tests/dropin/tool.c"]).display().to_string()
}

/// A library that stops the clock. A thread stops polling when its clock says that the machine is busy.
pub fn still_clock() -> String {
    plain("gcc-12", "still-clock.so", &["-shared", "-fPIC", "tests/dropin/still_clock.c"]).display().to_string()
}

pub fn library() -> PathBuf {
    common::library_dir().join("libompmem.so")
}

impl Toolchain {
    /// How many offload devices its runtime has.
    pub fn devices(self) -> usize {
        match self.devices {
            Devices::OfTheHost => 4 * usize::from(self.flags.contains(&HOST_OFFLOAD)),
            Devices::Test | Devices::TestOnCuda | Devices::TestDriver | Devices::TestHsa => 2,
            Devices::Gpu => 1,
        }
    }

    pub fn has_regions(self) -> bool {
        !self.flags.contains(&"-DNO_REGIONS")
    }

    pub fn is_llvm(self) -> bool {
        self.compiler.ends_with("-22")
    }

    /// This toolchain, and the same in the other releases that can stand for it.
    fn releases(self) -> impl Iterator<Item = Self> {
        const CLANG: &str = "OMPMEM_TEST_CLANG";
        let others: &[_] = match self.compiler {
            _ if self.devices != Devices::OfTheHost && ![CLANG_CUDA.name, CLANG_HSA.name].contains(&self.name) => &[],
            _ if !self.libraries.is_empty() => &[],
            _ if self.release != Release::Installed => &[],
            "clang-22" if std::env::var_os(CLANG).is_some() => &[Release::Llvm19, Release::Given(CLANG)],
            "clang-22" => &[Release::Llvm19],
            "gcc-12" | "gfortran" => &[Release::Gcc16],
            _ => &[],
        };
        others.iter().map(move |&release| Self { release, ..self }).chain([self])
    }

    fn label(self) -> String {
        let release = match self.release {
            Release::Llvm19 => "_19",
            Release::Libomp23 => "_libomp_23",
            Release::Gcc16 => "_16",
            Release::Given(_) if self.devices != Devices::Gpu => "_given",
            Release::Given(_) | Release::Installed => "",
        };
        format!("{}{release}", self.name)
    }

    /// The compiler's command, if it is there.
    fn compiler(self) -> Option<String> {
        let installed = |command: &str| common::installed(command).then(|| command.into());
        match self.release {
            Release::Installed => {
                installed(self.compiler).filter(|_| common::exists(Path::new(LLVM_LIBRARIES).join("libomptarget.so")))
            }
            Release::Llvm19 => self.runtime_folder().and_then(|_| installed("clang-19")),
            Release::Libomp23 => self.runtime_folder().and_then(|_| installed(self.compiler)),
            Release::Gcc16 => {
                let file = format!("gcc16/bin/x86_64-conda-linux-gnu-{}", self.compiler.trim_end_matches("-12"));
                Some(common::dependency(&file)?.display().to_string())
            }
            Release::Given(variable) => std::env::var(variable).ok(),
        }
    }

    /// Where its runtime is, unless programs find that by themselves.
    fn runtime_folder(self) -> Option<PathBuf> {
        match self.release {
            Release::Installed => self.is_llvm().then(|| LLVM_LIBRARIES.into()),
            Release::Llvm19 => common::dependency("llvm19/usr/lib/llvm-19/lib"),
            Release::Libomp23 => common::dependency("libomp23/lib"),
            Release::Gcc16 => common::dependency("gcc16/lib"),
            Release::Given(_) => None,
        }
    }

    /// The arguments that let a program's regions be launched on a test driver.
    fn stand_in_for_gpu_code(self) -> Option<String> {
        let image = |name, flags: &[&str]| {
            let arguments = [&["-c", "-fPIC", "tests/drivers/gomp_image.c"], flags].concat();
            Some(plain("gcc-12", name, &arguments).display().to_string())
        };
        match self.devices {
            Devices::TestDriver | Devices::TestHsa if self.is_llvm() => {
                Some("--include=tests/drivers/device_runtime.h".into())
            }
            Devices::TestDriver => image("gomp-image-nvptx.o", &[]),
            Devices::TestHsa => image("gomp-image-gcn.o", &["-DON_HSA"]),
            _ => None,
        }
    }

    pub fn build(self, file: &str, link: Link) -> PathBuf {
        let link_name = format!("{link:?}").replace(['(', ')', '"'], "");
        built(format!("{}-{}-{link_name}", file.replace('/', "-"), self.label()), |name| {
            let mut arguments: Vec<String> =
                ["-fopenmp"].iter().chain(self.flags).chain(&[file]).map(|&word| word.into()).collect();
            if let Some(folder) = self.runtime_folder().as_deref().map(Path::display) {
                arguments.push(format!("-L{folder}"));
                arguments
                    .extend((self.release == Release::Llvm19).then(|| format!("-idirafter{folder}/clang/19/include")));
            }
            if self.name == CLANG_CUDA.name {
                arguments.push(format!("--cuda-path={}", common::dependency(PTXAS).unwrap().display()));
            }
            arguments.extend(self.stand_in_for_gpu_code());
            if file.contains("openacc") {
                arguments.push("-fopenacc".into());
                // GCC's offload compiler takes only one of the two models, and warns at each `serial`.
                let for_gpu: &[_] = if self.devices == Devices::Gpu { &["-fno-openmp", "-Wno-error"] } else { &[] };
                arguments.extend(for_gpu.iter().map(|&word| word.into()));
            }
            if self.release == Release::Gcc16 && link == Link::Shared {
                // Its linker does not search the system's folders. Built without offloading, it takes the count for 0.
                let flags = [
                    "-Wl,--allow-shlib-undefined",
                    "-fno-builtin-omp_get_num_devices",
                    "-fno-builtin-omp_get_initial_device",
                ];
                arguments.extend(flags[..if file.ends_with(".c") { 3 } else { 1 }].iter().map(|&word| word.into()));
            }
            // Only this program spends long in its own loops. Clang would inline the regions that a test driver calls.
            let may_optimise = !self.is_llvm() || self.devices == Devices::OfTheHost;
            arguments.extend((may_optimise && file.ends_with("/random.c")).then(|| "-O1".into()));
            if file.ends_with(".c") {
                arguments.push("-D_GNU_SOURCE=1".into());
                arguments
                    .extend(common::dependency(CUDA_HEADERS).map(|folder| format!("-isystem{}", folder.display())));
                arguments.extend(common::dependency(HSA_HEADERS).map(|it| format!("-idirafter{}", it.display())));
                // A linker would drop the runtime of a program that gets every symbol from ompmem.
                arguments.extend(["-Wl,--no-as-needed", "-pthread"].map(String::from));
            }
            arguments.extend(file.ends_with(".cpp").then(|| "-lstdc++".into()));
            // A module's file is not to land in the repository.
            let modules = tempfile::tempdir().unwrap();
            arguments.extend(file.ends_with("90").then(|| format!("-J{}", modules.path().display())));
            match link {
                Link::Without => {}
                Link::Shared => arguments.extend(common::link_arguments()),
                Link::Static => {
                    arguments.extend([common::library_dir().join("libompmem.a").display().to_string(), "-lm".into()])
                }
                Link::Last => {
                    let runtime: &[_] = if self.is_llvm() { &["-lomp", "-lomptarget"] } else { &["-lgomp"] };
                    arguments.extend(runtime.iter().map(|&word| word.into()).chain(common::link_arguments()));
                }
                Link::Module => arguments.extend(["-shared", "-fPIC", "-DMODULE"].map(String::from)),
                Link::Mended => arguments.push("-DMENDED".into()),
                Link::Sanitized(kind) => arguments.push(format!("-fsanitize={kind}")),
            }
            if link == Link::Static && common::has_hip() {
                arguments.push("-lamdhip64".into());
            }
            arguments.extend(self.libraries.iter().map(|&word| word.into()));
            common::compile(&self.compiler().unwrap(), name, arguments)
        })
    }

    /// A command without settings, that finds this toolchain's runtime.
    pub fn command(self, program: &Path) -> Command {
        let mut folders = vec![common::library_dir()];
        folders.extend(self.runtime_folder());
        match self.devices {
            Devices::Test => folders.push(test_device("gomp", "nvptx", &[])),
            Devices::TestOnCuda => folders.extend(test_device_on_cuda(self.name == GCC_LINKED.name)),
            Devices::TestDriver => {
                folders.push(gpu::driver("cuda").unwrap().parent().unwrap().into());
                folders.extend(common::dependency(GCC_PLUGIN));
            }
            Devices::TestHsa => {
                folders.extend(gpu::folders(["hsa"]).unwrap());
                folders.extend(common::dependency(GCC_AMD_PLUGIN));
            }
            // A GPU's driver may be in a folder that only this names.
            Devices::Gpu => folders.extend(std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths)),
            Devices::OfTheHost => {}
        }
        let mut command = common::without_settings(program);
        command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
        // On the other devices, ompmem may ask AMD's libraries whose memory the runtime has.
        if matches!(self.devices, Devices::OfTheHost | Devices::TestDriver) {
            gpu::with_light_hip(&mut command);
        }
        if matches!(self.devices, Devices::TestDriver | Devices::TestHsa) {
            // GCC 12 knows no later GPU of AMD's.
            command.envs([("TEST_GPU_RUNTIME", "1"), ("TEST_ROCM_ISA", "gfx908")]);
            // The heaps that come with an image would take a tenth of the tests' small devices.
            command.envs([("GCN_HEAP_SIZE", "65536"), ("LIBOMPTARGET_HEAP_SIZE", "65536")]);
        }
        // The expected numbers are those of a machine with one GPU or none.
        command.env("CUDA_VISIBLE_DEVICES", if self.devices == Devices::Gpu { "0" } else { "" });
        command
    }

    /// The `LD_LIBRARY_PATH` of [`Self::command`], after the HIP test driver, which is an HSA one too.
    pub fn path_with_hip_driver(self) -> String {
        let command = self.command("".as_ref());
        let path = command.get_envs().find(|it| it.0 == "LD_LIBRARY_PATH").and_then(|it| it.1).unwrap();
        format!("{}:{}", gpu::driver("hip").unwrap().parent().unwrap().display(), path.display())
    }

    /// Runs one scenario of a program that is linked with ompmem.
    pub fn run(self, file: &str, scenario: &str, settings: &[(&str, &str)]) -> Ran {
        common::run(self.command(&self.build(file, Link::Shared)).arg(scenario).envs(settings.iter().copied()))
    }

    /// A test for each release, which is ignored where that is not installed.
    pub fn tests(self, name: &str, body: impl FnOnce(Self) + Copy + Send + 'static) -> impl Iterator<Item = Trial> {
        self.releases().map(move |toolchain| {
            let needs: &[_] = match toolchain.devices {
                Devices::TestOnCuda => &[CUDA_HEADERS],
                Devices::TestDriver => &[CUDA_HEADERS, PTXAS, GCC_PLUGIN],
                Devices::TestHsa => &[CUDA_HEADERS, HSA_HEADERS, GCC_AMD_PLUGIN],
                _ => &[],
            };
            let has_driver = needs.iter().all(|path| common::dependency(path).is_some())
                && (toolchain.devices != Devices::TestHsa || gpu::can_build("hsa"));
            let usable = cfg!(target_arch = "x86_64") && toolchain.compiler().is_some() && has_driver;
            let test = move || {
                body(toolchain);
                Ok(())
            };
            Trial::test(format!("{}::{name}", toolchain.label()), test).with_ignored_flag(!usable)
        })
    }
}
