#!/usr/bin/env bash
# Collects the licences of what is linked into ompmem: the crates that Cargo names, and Rust's standard library.
# It uses no network, so build first.
set -euo pipefail
shopt -s nullglob nocaseglob

fail() {
    printf 'licences.sh: %s\n' "$1" >&2
    exit 2
}

(($# == 2 || $# == 3)) || fail 'usage: scripts/licences.sh FOLDER TARGET [FEATURES]'
to=$(realpath -m -- "$1") target=$2 features=${3-}
cd "$(dirname "$0")/.."

# Procedural macros and build scripts only run in the compiler. A crate with a path after its version is ours.
crates=$(cargo tree --frozen --color never -p ompmem --target "$target" --features "$features" \
    --edges normal,no-proc-macro --prefix none --no-dedupe --format '{p} {l}' |
    sed -n 's/^\([^ ]*\) v\([^ ]*\) \([^(]\|([^/]\)/\1-\2 \3/p' | LC_ALL=C sort -u)

mkdir -p "$to"
while read -r crate _; do
    sources=({vendor,"${CARGO_HOME:-$HOME/.cargo}"/registry/src/*}/"$crate"/Cargo.tom[l])
    ((${#sources[@]})) || fail "the source of $crate is neither in vendor/ nor in Cargo's home"
    files=("${sources[0]%/*}"/{licen[cs]e,copying,copyright,notice,unlicense}*)
    # Some crates name their licence and authors only in their manifest.
    ((${#files[@]})) || files=("${sources[0]}")
    mkdir -p "$to/$crate"
    cp -RL "${files[@]}" "$to/$crate"
done <<<"$crates"

cat >"$to/README" <<END
The ompmem command and libraries contain code from the following. The folders here have their notices.

rust-std MIT OR Apache-2.0, with parts under other terms; the standard library of $("${RUSTC:-rustc}" --version)
$crates
END

rust=$("${RUSTC:-rustc}" --print sysroot)/share/doc/rust
if [[ -f $rust/COPYRIGHT-library.html ]]; then
    mkdir -p "$to/rust-std"
    # That page has the texts for the library's dependencies, and only the names of those for its own code.
    cp "$rust"/COPYRIGHT-library.html "$rust"/licenses/{Apache-2.0,BSD-2-Clause,LLVM-exception,MIT,Unicode-3.0}.tx[t] \
        "$to/rust-std"
else
    echo "licences.sh: the standard library's notices are left out, because $rust has no COPYRIGHT-library.html" >&2
fi
