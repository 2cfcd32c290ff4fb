//! Installing into an empty prefix, and building programs outside the checkout against it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use support::common;
use support::common::{Ran, library_dir, on_host_devices, run, run_within, source};
use support::files::names;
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
fn the_man_pages_have_every_subcommand_and_option() {
    let user = User::new("prefix");
    let page = |name: &str| {
        let ran = user
            .shell(&format!("LC_ALL=C MANWIDTH=500 man --warnings --no-hyphenation -M prefix/share/man {name}"))
            .succeeded();
        assert!(ran.stderr.is_empty() && ran.stdout.contains(&format!("ompmem {VERSION}")), "{ran:?}");
        ran.stdout
    };
    let help = |subcommand: &str| user.shell(&format!("prefix/bin/ompmem {subcommand} --help")).succeeded().stdout;
    let (overview, main_page) = (help(""), page("ompmem"));
    let listed = overview.lines().skip_while(|&line| line != "Commands:").skip(1);
    let subcommands = Vec::from_iter(listed.map_while(|line| line.split_whitespace().next()));
    assert!(subcommands.contains(&"run"), "{overview}");
    for subcommand in subcommands.into_iter().filter(|&name| name != "help") {
        let name = format!("ompmem-{subcommand}");
        assert!(main_page.contains(&name), "{name} is not in {main_page}");
        let page = page(&name);
        for option in help(subcommand).split([' ', '[', ',', '\n']).filter(|word| word.starts_with("--")) {
            assert!(page.contains(option), "{option} is not in {page}");
        }
    }
}

#[test]
fn each_shell_completes_an_option() {
    let user = User::new("prefix");
    let bash = r#"bash -c '. prefix/share/bash-completion/completions/ompmem
                           COMP_WORDS=(ompmem run --summary-f) COMP_CWORD=2
                           _ompmem ompmem --summary-f run
                           echo "${COMPREPLY[@]}"'"#;
    let fish = r#"HOME=$PWD XDG_DATA_DIRS=$PREFIX/share fish -c 'complete -C "ompmem run --summary-f"'"#;
    // zsh completes only on a terminal. The test ends if the line is not completed, since `exit` follows it.
    let zsh = r#"zsh -fc 'zmodload zsh/zpty
                          zpty shell zsh -fi
                          zpty -w shell "fpath+=\$PREFIX/share/zsh/site-functions; autoload compinit; compinit -uD"
                          zpty -w shell "ompmem() { echo \$2 > completed }; echo re\"\"ady"
                          zpty -r shell output "*ready*"
                          zpty -w shell "ompmem run --summary-f$(printf "\t"); exit"
                          zpty -r shell > /dev/null
                          cat completed'"#;
    for script in [bash, fish, zsh] {
        let ran = user.shell(&format!("PATH=$PREFIX/bin:$PATH; {script}")).succeeded();
        assert_eq!(ran.stdout.split_whitespace().next(), Some("--summary-file"), "{ran:?}");
    }
}

#[test]
fn each_module_system_loads_and_unloads_the_modulefile() {
    let user = User::new("prefix");
    // A site links the file into its own tree.
    user.shell(r#"mkdir -p site/ompmem; ln -s "$PREFIX"/share/modulefiles/ompmem/* site/ompmem"#).succeeded();
    let prefix = user.prefix.canonicalize().unwrap();
    for system in ["modules/usr/lib/modulecmd.tcl", "lmod/usr/share/lmod/lmod/libexec/lmod"] {
        let system = common::dependency(system).expect("scripts/test.sh installs it");
        for tree in ["prefix/share/modulefiles", "site"] {
            let script = format!(
                r#"module() {{ eval "$('{}' sh "$@")"; }}
                   unset PKG_CONFIG_PATH MANPATH
                   export HOME=$PWD MODULEPATH=$PWD/{tree} PATH=/usr/bin:/bin
                   module load ompmem/{VERSION}
                   command -v ompmem
                   man -w ompmem-run
                   man -w man > /dev/null
                   cc memset.c $(pkg-config --cflags --libs ompmem) -o linked
                   module unload ompmem
                   echo "$PATH,${{PKG_CONFIG_PATH-}}""#,
                system.display()
            );
            let expected =
                format!("{0}/bin/ompmem\n{0}/share/man/man1/ompmem-run.1\n/usr/bin:/bin,\n", prefix.display());
            assert_eq!(user.shell(&script).succeeded().stdout, expected, "{}, {tree}", system.display());
        }
    }
}

#[test]
fn the_licences_are_those_of_the_linked_crates() {
    let user = User::new("prefix");
    let doc = user.prefix.join("share/doc/ompmem");
    for file in ["LICENSE-MIT", "LICENSE-APACHE", "third-party/rust-std/COPYRIGHT-library.html"] {
        assert!(doc.join(file).is_file(), "{file}");
    }
    let folders = names(doc.join("third-party"));
    let has = |name: &str| {
        let is_of_crate =
            |folder: &&String| folder.rsplit_once('-').is_some_and(|(it, _)| it.replace('-', "_") == name);
        folders.iter().find(is_of_crate).is_some_and(|folder| !names(doc.join("third-party").join(folder)).is_empty())
    };
    // The static library's members are named after their crates. Rust's own are those that it has in its sysroot.
    let of_rust = user.shell("ls $(rustc --print target-libdir)").succeeded().stdout;
    let members = user.shell("ar t prefix/lib/libompmem.a").succeeded().stdout;
    let crates = members.lines().filter(|it| it.ends_with(".rcgu.o")).filter_map(|it| it.split(['-', '.']).next());
    let is_ours = |name: &str| ["ompmem", "ompt", "process", "collector"].contains(&name);
    let linked = Vec::from_iter(crates.filter(|name| !is_ours(name) && !of_rust.contains(&format!("lib{name}-"))));
    assert!(linked.contains(&"parking_lot"), "{members}");
    for name in linked.into_iter().chain(["clap", "libc"]) {
        assert!(has(name), "{name} is not in {folders:?}");
    }
    assert!(!has("criterion") && !has("syn"), "{folders:?}");
}

#[test]
fn the_installed_manual_has_every_file_that_it_links_to() {
    let user = User::new("prefix");
    let links =
        user.shell(r"grep -ro --include='*.md' ']([^):#]\+[)#]' prefix/share/doc/ompmem --exclude-dir=third-party");
    let links = links.succeeded().stdout;
    assert!(links.contains("README.md:](docs/install.md)"), "{links}");
    for (page, link) in links.lines().filter_map(|line| line.split_once(":](")) {
        let target = user.folder.path().join(page).with_file_name(link.trim_end_matches([')', '#']));
        assert!(target.exists(), "{page} links to {link}");
    }
}

#[test]
fn the_spack_recipe_has_this_version_and_its_rust() {
    let recipe = include_str!("../../packaging/spack/spack_repo/ompmem/packages/ompmem/package.py");
    assert!(recipe.contains(&format!("version(\"{VERSION}\"")));
    assert!(recipe.contains(concat!("\"rust@", env!("CARGO_PKG_RUST_VERSION"), ":\"")));
}

#[test]
fn a_bad_argument_is_named_and_installs_no_file() {
    let (folder, user) = (tempfile::tempdir().unwrap(), User::new("prefix"));
    let built = user.folder.path().join("built");
    let built = built.to_str().unwrap();
    for (arguments, message) in [
        (&["--prefix"][..], "--prefix needs a value"),
        (&["--prefx=here"], "unknown argument --prefx"),
        (&["--prefix", "/dev/null/here"], "cannot write to /dev/null/here"),
        (&["--prefix", "here", "--from", "nowhere"], "nowhere has no ompmem"),
        (&["--prefix", "here", "--from", built, "--runner", "false"], "name an emulator with --runner"),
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
