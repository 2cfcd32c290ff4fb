//! Installing into an empty prefix, and building programs outside the checkout against it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use support::common;
use support::common::{Ran, library_dir, on_host_devices, run, run_within, source};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A user's folder, with sources and an installation that was moved after it was made.
struct User {
    folder: TempDir,
    prefix: PathBuf,
}

impl User {
    fn new(prefix: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        std::fs::create_dir(at("built")).unwrap();
        let command = PathBuf::from(env!("CARGO_BIN_EXE_ompmem"));
        for file in [command, library_dir().join("libompmem.so"), library_dir().join("libompmem.a")] {
            std::os::unix::fs::symlink(&file, at("built").join(file.file_name().unwrap())).unwrap();
        }
        let mut install = Command::new(source("scripts/install.sh"));
        install.args(["--from", "built", "--prefix=/opt/x"]).env("DESTDIR", "staged").current_dir(&folder);
        run(&mut install).succeeded();
        std::fs::rename(at("staged/opt/x"), at(prefix)).unwrap();
        for file in ["examples/memset.c", "examples/buffer.cpp", "examples/fill.f90", "tests/command/CMakeLists.txt"] {
            std::fs::copy(source(file), at(file.rsplit('/').next().unwrap())).unwrap();
        }
        Self { prefix: at(prefix), folder }
    }

    fn shell(&self, script: &str) -> Ran {
        let mut shell = on_host_devices("sh");
        shell.args(["-ec", script]).current_dir(&self.folder).env_remove("LD_LIBRARY_PATH");
        run(shell.env("PREFIX", &self.prefix).env("PKG_CONFIG_PATH", self.prefix.join("lib/pkgconfig")))
    }

    /// The profiler must work too: it depends on a destructor that a static link could drop.
    #[track_caller]
    fn check(&self, program: &str, is_shared: bool) {
        let ran = self.shell(&format!("OMPMEM_SUMMARY=on {program}")).succeeded();
        assert!(ran.stdout.contains("the last byte is 0x2a") || ran.stdout.contains("-1.0  1.0"), "{ran:?}");
        assert!(ran.stderr.contains("Every allocation was freed"), "{ran:?}");
        let libraries = self.shell(&format!("ldd {program}")).succeeded().stdout;
        let expected =
            if is_shared { format!("libompmem.so.0 => {}", self.prefix.display()) } else { "libompmem".into() };
        assert_eq!(libraries.contains(&expected), is_shared, "{libraries}");
    }
}

#[test]
fn pkg_config_builds_programs_in_each_language() {
    let user = User::new("prefix");
    let script = "cc memset.c $(pkg-config --cflags --libs ompmem) -o shared
                  cc memset.c $(pkg-config --cflags --libs ompmem-static) -o static
                  c++ -std=c++17 buffer.cpp $(pkg-config --cflags --libs ompmem) -o cpp
                  gfortran $(pkg-config --variable=fortran_module ompmem) fill.f90 $(pkg-config --libs ompmem) -o fortran
                  echo '#include <ompmem-tools.h>' | cc $(pkg-config --cflags ompmem) -fsyntax-only -xc -
                  pkg-config --modversion ompmem";
    assert_eq!(user.shell(script).succeeded().stdout.trim(), VERSION);
    for (program, is_shared) in [("./shared", true), ("./static", false), ("./cpp", true), ("./fortran", true)] {
        user.check(program, is_shared);
    }
    let preloaded = user.shell("prefix/bin/ompmem run printenv LD_PRELOAD").succeeded().stdout;
    assert_eq!(Path::new(preloaded.trim()), user.prefix.join(format!("lib/libompmem.so.{VERSION}")));
}

#[test]
fn cmake_builds_programs_in_each_language() {
    let user = User::new("a prefix");
    user.shell(r#"cmake -B build -DCMAKE_PREFIX_PATH="$PREFIX" -DWANTED=0.1 && cmake --build build"#).succeeded();
    for (program, is_shared) in
        [("build/shared", true), ("build/static", false), ("build/cpp", true), ("build/fortran", true)]
    {
        user.check(program, is_shared);
    }
    let too_new = user.shell("cmake -B build -DWANTED=99");
    assert!(!too_new.status.success() && too_new.stderr.contains(&format!("version: {VERSION}")), "{too_new:?}");
}

#[test]
fn a_bad_argument_is_named_and_installs_no_file() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, message) in [
        (&["--prefix"][..], "--prefix needs a value"),
        (&["--prefx=here"], "unknown argument --prefx"),
        (&["--prefix", "/dev/null/here"], "cannot write to /dev/null/here"),
        (&["--prefix", "here", "--from", "nowhere"], "nowhere has no ompmem"),
    ] {
        let ran = run(Command::new(source("scripts/install.sh")).args(arguments).current_dir(&folder));
        assert!(ran.status.code() == Some(2) && ran.stderr.contains(message), "{ran:?}");
    }
    assert_eq!(run(Command::new("find").arg(folder.path()).args(["-type", "f"])).succeeded().stdout, "");
}

#[test]
#[ignore = "builds the last commit afresh; CI runs it"]
fn the_command_works_after_cargo_install_from_git() {
    let folder = tempfile::tempdir().unwrap();
    let head = run(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(source(""))).succeeded().stdout;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "ompmem", "--debug", "--locked", "--rev", head.trim(), "--git"]);
    cargo.arg(format!("file://{}", env!("CARGO_MANIFEST_DIR"))).env("CARGO_NET_GIT_FETCH_WITH_CLI", "true");
    // .ci/run has built the dependencies there, unoptimised too, when it checked the packages.
    cargo.arg("--target-dir").arg(library_dir().join("../../packaging")).env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    cargo.arg("--root").arg(folder.path());
    run_within(&mut cargo, Duration::from_secs(1800)).succeeded();

    // Without a path to the library, the program starts only if the command supplies it.
    let link = ["examples/memset.c".into(), format!("-L{}", library_dir().display()), "-lompmem".into()];
    let mut command = on_host_devices(folder.path().join("bin/ompmem"));
    command.args(["run", "--summary"]).arg(common::compile("cc", "without-rpath", link)).env_remove("LD_LIBRARY_PATH");
    assert!(run(&mut command).succeeded().stderr.contains("main (memset.c:"));
}
