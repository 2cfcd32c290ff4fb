//! The compilers and runtimes that programs are built with.
#![allow(dead_code, reason = "each test target uses some of this")]

use crate::common::{self, Ran};
use libtest_mimic::Trial;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

const LLVM_LIBRARIES: &str = "/usr/lib/llvm-22/lib";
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
    /// Whether libgomp finds the two devices of `gomp_device.c`.
    test_device: bool,
}

const fn toolchain(name: &'static str, compiler: &'static str, flags: &'static [&'static str]) -> Toolchain {
    Toolchain { name, compiler, flags, libraries: &[], test_device: false }
}

pub const CLANG_OFFLOAD: Toolchain = toolchain("clang_offload", "clang-22", &[HOST_OFFLOAD, ON_LIBOMPTARGET]);
pub const CLANG_UNIFIED: Toolchain =
    toolchain("clang_unified", "clang-22", &[HOST_OFFLOAD, ON_LIBOMPTARGET, "-DUNIFIED"]);
pub const CLANGXX_OFFLOAD: Toolchain =
    toolchain("clangxx_offload", "clang++-22", &[HOST_OFFLOAD, ON_LIBOMPTARGET, "-xc++"]);
pub const CLANG: Toolchain = toolchain("clang", "clang-22", &[ON_LIBOMP, "-DNO_MAPS"]);
/// libomptarget is loaded, but never started.
pub const CLANG_NO_IMAGE: Toolchain =
    Toolchain { name: "clang_no_image", libraries: &["-L/usr/lib/llvm-22/lib", "-lomptarget"], ..CLANG };
pub const FLANG_OFFLOAD: Toolchain = toolchain("flang_offload", "flang-22", &[HOST_OFFLOAD]);
pub const GCC: Toolchain = toolchain("gcc", "gcc-12", &["-foffload=disable", ON_LIBGOMP]);
pub const GFORTRAN: Toolchain = toolchain("gfortran", "gfortran", &["-foffload=disable"]);
pub const GCC_DEVICE: Toolchain = Toolchain {
    test_device: true,
    ..toolchain("gcc_device", "gcc-12", &["-foffload=disable", ON_LIBGOMP, "-DNO_REGIONS"])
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
}

/// Compiles once for all tests of this process.
fn built(name: String, build: impl FnOnce(&str) -> PathBuf) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());
    let cell = BUILT.lock().unwrap().entry(name.clone()).or_default().clone();
    cell.get_or_init(|| build(&name)).clone()
}

pub fn plain(compiler: &str, name: &str, arguments: &[&str]) -> PathBuf {
    built(name.into(), |name| common::compile(compiler, name, arguments))
}

/// Builds `gomp_device.c` in a folder of this name, and returns that.
pub fn test_device(name: &str, arguments: &[&str]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    let arguments = [&["-shared", "-fPIC", "tests/dropin/gomp_device.c"], arguments].concat();
    plain("gcc-12", &format!("{name}/libgomp-plugin-nvptx.so.1"), &arguments);
    folder
}

pub fn library() -> PathBuf {
    common::library_dir().join("libompmem.so")
}

impl Toolchain {
    /// How many offload devices its runtime has.
    pub fn devices(self) -> usize {
        if self.flags.contains(&HOST_OFFLOAD) { 4 } else { 2 * usize::from(self.test_device) }
    }

    pub fn build(self, file: &str, link: Link) -> PathBuf {
        built(format!("{}-{}-{link:?}", file.replace('/', "-"), self.name), |name| {
            let mut arguments: Vec<String> =
                ["-fopenmp"].iter().chain(self.flags).chain(&[file]).map(|&word| word.into()).collect();
            if file.ends_with(".c") {
                // A linker would drop the runtime of a program that gets every symbol from ompmem.
                arguments.extend(["-Wl,--no-as-needed", "-pthread"].map(String::from));
            }
            match link {
                Link::Without => {}
                Link::Shared => arguments.extend(common::link_arguments()),
                Link::Static => {
                    arguments.extend([common::library_dir().join("libompmem.a").display().to_string(), "-lm".into()])
                }
                Link::Last => {
                    let runtime: &[_] = if self.compiler == "gcc-12" {
                        &["-lgomp"]
                    } else {
                        &["-L/usr/lib/llvm-22/lib", "-lomp", "-lomptarget"]
                    };
                    arguments.extend(runtime.iter().map(|&word| word.into()).chain(common::link_arguments()));
                }
                Link::Module => arguments.extend(["-shared", "-fPIC"].map(String::from)),
            }
            if link == Link::Static && cfg!(feature = "hip") {
                arguments.push("-lamdhip64".into());
            }
            arguments.extend(self.libraries.iter().map(|&word| word.into()));
            common::compile(self.compiler, name, arguments)
        })
    }

    /// A command without settings, that finds this toolchain's runtime.
    pub fn command(self, program: &Path) -> Command {
        let mut folders = vec![common::library_dir()];
        if self.test_device {
            folders.push(test_device("gomp", &[]));
        } else if self.compiler.ends_with("-22") {
            folders.push(LLVM_LIBRARIES.into());
        }
        let mut command = common::without_settings(program);
        // The expected numbers are those of a machine whose GPUs the runtimes do not see.
        command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap()).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    /// Runs one scenario of a program that is linked with ompmem.
    pub fn run(self, file: &str, scenario: &str, settings: &[(&str, &str)]) -> Ran {
        common::run(self.command(&self.build(file, Link::Shared)).arg(scenario).envs(settings.iter().copied()))
    }

    /// A test that is ignored where this toolchain is not installed.
    pub fn test(self, name: &str, body: impl FnOnce(Self) + Send + 'static) -> Trial {
        let usable = common::installed(self.compiler) && Path::new(LLVM_LIBRARIES).join("libomptarget.so").exists();
        let test = move || {
            body(self);
            Ok(())
        };
        Trial::test(format!("{}::{name}", self.name), test).with_ignored_flag(!(usable && cfg!(target_arch = "x86_64")))
    }
}
