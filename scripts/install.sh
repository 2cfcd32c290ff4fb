#!/usr/bin/env bash
# Builds ompmem, and installs the command, the libraries, the headers, the Fortran module and the
# files for pkg-config and CMake. The installed tree can be moved.
set -euo pipefail

usage='usage: scripts/install.sh [--prefix FOLDER] [--features LIST | --from FOLDER]

  --prefix FOLDER   where to install [/usr/local]; DESTDIR is put in front of it
  --features LIST   Cargo features to build with, such as hip
  --from FOLDER     build nothing, and install from a folder such as target/release'

fail() {
    printf 'install.sh: %s\n' "$1" >&2
    exit 2
}

root=$(cd "$(dirname "$0")/.." && pwd)
prefix=/usr/local features='' from=''
while (($#)); do
    case $1 in
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
    --prefix | --features | --from)
        [[ -n ${2-} ]] || fail "$1 needs a value"
        printf -v "${1#--}" %s "${2/#\~\//${HOME-}/}"
        shift 2
        ;;
    -h | --help) echo "$usage" && exit ;;
    *) fail "unknown argument $1"$'\n'"$usage" ;;
    esac
done
[[ -z $features || -z $from ]] || fail "--from builds nothing, so it takes no --features"

to=$(realpath -ms -- "${DESTDIR-}$prefix")
folders=("$to"/{bin,include,lib,lib/pkgconfig,lib/cmake/ompmem})
if ! mkdir -p "${folders[@]}" || [[ ! -w $to/lib ]]; then
    fail "cannot write to $to; choose another --prefix, or build first and use sudo with --from target/release"
fi

if [[ -z $from ]]; then
    target=$(realpath -m -- "${CARGO_TARGET_DIR:-$root/target}")
    (cd "$root" && cargo build --release --locked --features "$features" --target-dir "$target")
    from=$target/${CARGO_BUILD_TARGET-}/release
fi
for file in ompmem libompmem.so libompmem.a; do
    [[ -f $from/$file ]] || fail "$from has no $file; run cargo build --release"
done

version=$(sed -n '0,/^version = "\(.*\)"$/s//\1/p' "$root/Cargo.toml")
soname=$(LC_ALL=C readelf -d "$from/libompmem.so" | sed -n 's/.*(SONAME).*\[\(.*\)\]$/\1/p')
# What a static link needs: Rust's standard library's list, and HIP's library if it was built in.
hip=$(ldd "$from/libompmem.so" | awk '$1 ~ /^libamdhip64/ { print " " ($3 == "not" ? "-lamdhip64" : $3) }')
system="-lpthread -ldl -lm -lrt -lutil$hip"

install -m 755 "$from/ompmem" "$to/bin"
install -m 755 "$from/libompmem.so" "$to/lib/libompmem.so.$version"
ln -sf "libompmem.so.$version" "$to/lib/$soname"
ln -sf "$soname" "$to/lib/libompmem.so"
install -m 644 "$from/libompmem.a" "$to/lib"
install -m 644 "$root"/include/* "$to/include"
for template in "$root"/packaging/*.in; do
    name=$(basename "$template" .in)
    [[ $name == *.pc ]] && folder=pkgconfig || folder=cmake/ompmem
    sed "s|@VERSION@|$version|; s|@SONAME@|$soname|; s|@SYSTEM_LIBRARIES@|$system|" "$template" |
        install -m 644 /dev/stdin "$to/lib/$folder/$name"
done
echo "Installed ompmem $version in $to"
