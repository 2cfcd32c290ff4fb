#!/usr/bin/env bash
# Builds one of a release's archives, and its checksum.
set -euo pipefail

usage='usage: scripts/archive.sh x86_64|aarch64|source [FOLDER]

  x86_64, aarch64   the installed tree, which runs on glibc 2.28 or later
  source            the tracked files and all crates, which build with no network
  FOLDER            where the archive goes [target/archives]'

fail() {
    printf 'archive.sh: %s\n' "$1" >&2
    exit 2
}

[[ ${1-} != -h && ${1-} != --help ]] || { echo "$usage" && exit; }
[[ $# -le 2 && ${1-} =~ ^(x86_64|aarch64|source)$ ]] || fail "$usage"
kind=$1
out=$(realpath -m -- "${2:-$(dirname "$0")/../target/archives}")
[[ -z ${CARGO_TARGET_DIR-} ]] || CARGO_TARGET_DIR=$(realpath -m -- "$CARGO_TARGET_DIR")
if ! mkdir -p "$out" || [[ ! -w $out ]]; then
    fail "cannot write to $out"
fi
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

# stage_source FOLDER
stage_source() {
    [[ -e .git ]] || fail "a source archive is made from a Git checkout"
    mkdir -p "$1/.cargo"
    git ls-files -z | tar -c --null -T - | tar -x -C "$1"
    # It prints the configuration that makes Cargo use these copies.
    (cd "$1" && cargo vendor --locked --versioned-dirs >.cargo/config.toml 2>"$work/log") || fail "$(<"$work/log")"
}

# stage_binaries FOLDER
stage_binaries() {
    local host tools triple=$kind-unknown-linux-gnu runner=() flags
    host=$(uname -m) tools=$OMPMEM_TEST_DEPS/archive-$kind
    if [[ $kind != "$host" ]]; then
        command -v "qemu-$kind" >/dev/null || fail "qemu-$kind is missing; the built command writes its own man pages"
        runner=(--runner "qemu-$kind")
        export QEMU_LD_PREFIX=$work/root
    fi
    archive_dependencies "$kind"
    [[ -f $tools/.installed ]] || fail "the compilers come from conda-forge, so install micromamba, mamba or conda"
    archive_root "$kind" "$work/root"

    export PATH=$tools/bin:$PATH RUSTC=$tools/bin/rustc
    export CARGO_BUILD_TARGET=$triple CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/target}/archive-$kind
    export "CARGO_TARGET_${host^^}_UNKNOWN_LINUX_GNU_LINKER=$host-conda-linux-gnu-gcc"
    export "CARGO_TARGET_${kind^^}_UNKNOWN_LINUX_GNU_LINKER=$kind-conda-linux-gnu-gcc"
    mkdir -p "$CARGO_TARGET_DIR"
    "$kind-conda-linux-gnu-gcc" -dumpspecs >"$CARGO_TARGET_DIR/specs"
    flags=(
        # GCC's built-in rules. conda-forge's add an rpath into the compiler's folder.
        "-Clink-arg=-specs=$CARGO_TARGET_DIR/specs"
        # Otherwise a shared library may call a function that glibc 2.28 lacks.
        '-Clink-arg=-Wl,-z,defs'
        "--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo" "--remap-path-prefix=$ROOT=."
    )
    # It also takes the place of the builder's own flags, which may ask for the builder's CPU.
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") DESTDIR='' \
        scripts/install.sh --prefix "$1" "${runner[@]}" >/dev/null
    [[ -d $1/share/doc/ompmem/third-party/rust-std ]] || fail "an archive must have its dependencies' licences"
}

name=ompmem-$(sed -n '0,/^version = "\(.*\)"$/s//\1/p' Cargo.toml)-$kind
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [[ $kind == source ]]; then
    stage_source "$work/$name"
else
    name+=-linux
    stage_binaries "$work/$name"
fi

# The last commit's time, which the files of a source archive have too.
if [[ -e .git ]]; then
    time=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
else
    time=${SOURCE_DATE_EPOCH:-$(stat -c %Y Cargo.toml)}
fi
tar -c -C "$work" --format=gnu --sort=name --mtime="@$time" --owner=0 --group=0 --numeric-owner \
    --mode=u+w,go-w,a+rX,a-s "$name" | gzip -n >"$work/$name.tar.gz"
(cd "$work" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
mv "$work/$name".tar.gz{,.sha256} "$out"
echo "$out/$name.tar.gz"
