#!/usr/bin/env bash
# Tries a release's archives as a site would, on an x86-64 Debian. It builds the source archive, and from that with no
# network both binary archives. It unpacks those outside the checkout, and runs programs through them on glibc 2.28.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

archive_check_dependencies
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    printf 'check_archives.sh: %s\n' "$1" >&2
    exit 1
}

# unpack ARCHIVE FOLDER
unpack() {
    (cd "${1%/*}" && sha256sum --check "$1.sha256")
    mkdir -p "$2"
    tar -x -f "$1" -C "$2" --strip-components=1
}

# expect STATUS TEXT COMMAND...
expect() {
    local output status=0
    output=$("${@:3}" 2>&1) || status=$?
    [[ $status == "$1" && $output == *"$2"* ]] ||
        fail "expected status $1 and \"$2\" from ${*:3}; it gave $status and:"$'\n'"$output"
}

# needs_only_rhel_8 FILE: its glibc is 2.28, and its libgcc_s is that of GCC 8.
needs_only_rhel_8() {
    local elf newest limit others
    elf=$(LC_ALL=C readelf --dynamic --version-info "$1")
    for limit in GLIBC_2.28 GCC_7.0.0; do
        # A name such as GLIBC_ABI_DT_RELR sorts after every number.
        newest=$(grep -o "Name: ${limit%_*}_[^ ]*" <<<"$elf" | cut -c7- | sort -V | tail -1)
        echo "${1##*/} needs $newest"
        printf '%s\n' "$newest" "$limit" | sort -V -C || fail "$1 needs more than $limit"
    done
    others=$(grep 'NEEDED\|RPATH\|RUNPATH' <<<"$elf" | grep -Ev '\[(lib(c|m|dl|rt|util|pthread|gcc_s)\.so|ld-)') || true
    [[ -z $others ]] || fail "$1 has $others"
}

# on_old_glibc PROGRAM ARGUMENT...: runs it with $root as its root folder, and the settings in $settings.
on_old_glibc() {
    local start=(env -i OMPMEM_PLUGINS=host "${settings[@]}")
    if [[ $cpu == x86_64 ]]; then
        "${start[@]}" bwrap --die-with-parent --ro-bind "$root" / --proc /proc --dev /dev --chdir / "$@"
    else
        "${start[@]}" qemu-"$cpu" -L "$root" "$root$1" "${@:2}"
    fi
}

# check_binaries ARCHIVE, for $cpu
check_binaries() {
    local root=$work/root-$cpu tools=$OMPMEM_TEST_DEPS/archive-$cpu settings=() prefix cc static shared
    archive_root "$cpu" "$root"
    mkdir "$root"/{proc,dev}
    prefix=$root/opt/moved
    unpack "$1" "$prefix"
    needs_only_rhel_8 "$prefix/bin/ompmem"
    needs_only_rhel_8 "$prefix/lib/libompmem.so"
    ! grep -rlF -e "$work" -e "$OMPMEM_TEST_DEPS" "$prefix" || fail "those files name a folder of the build"

    cc=("$tools/bin/$cpu-conda-linux-gnu-gcc" -g -I"$prefix/include")
    read -ra static < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --libs ompmem-static)
    shared=(-L"$prefix/lib" -lompmem)
    "${cc[@]}" examples/memset.c "${static[@]}" -o "$root/static"
    "${cc[@]}" examples/memset.c "${shared[@]}" -Wl,-rpath,/opt/moved/lib -o "$root/shared"

    expect 0 'host' on_old_glibc /opt/moved/bin/ompmem devices
    settings=(OMPMEM_TOP=all)
    expect 0 'main (memset.c:' on_old_glibc /static
    expect 0 'main (memset.c:' on_old_glibc /shared
    settings=()
    # An emulated command cannot start another program.
    [[ $cpu == x86_64 ]] || return 0

    # Without a path to the library, these start only if the command supplies it.
    "${cc[@]}" examples/memset.c "${shared[@]}" -o "$root/memset"
    "${cc[@]}" -fopenmp examples/stencil.c "${shared[@]}" -o "$root/stencil"
    cp "$tools/lib/libgomp.so.1" "$root/lib64"
    expect 0 '(stencil.c:' on_old_glibc /opt/moved/bin/ompmem run --all /stencil 8 2
    expect 70 'error: refused call' on_old_glibc /opt/moved/bin/ompmem run --check /memset
    # The installed library is the one that the command has embedded, or it would have made a copy.
    settings=(LD_DEBUG=files)
    expect 0 'init: /opt/moved/lib/libompmem.so.0.' on_old_glibc /opt/moved/bin/ompmem run /memset
}

unpack "$(scripts/archive.sh source "$work")" "$work/source"
mkdir "$work/cargo"
for cpu in x86_64 aarch64; do
    archive=$(CARGO_HOME=$work/cargo CARGO_TARGET_DIR=$work/target \
        bwrap --unshare-net --die-with-parent --dev-bind / / "$work/source/scripts/archive.sh" $cpu "$work")
    check_binaries "$archive"
done
