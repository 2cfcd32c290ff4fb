#!/usr/bin/env bash
# Builds ompmem, and installs the command, the libraries, the headers, the Fortran module, the files for pkg-config
# and CMake, the manual, the licences, man pages, completions and a modulefile. The installed tree can be moved.
set -euo pipefail

usage='usage: scripts/install.sh [--prefix FOLDER] [--features LIST | --from FOLDER] [--runner COMMAND]

  --prefix FOLDER   where to install [/usr/local]; DESTDIR is put in front of it
  --features LIST   Cargo features to build with, such as hip
  --from FOLDER     build nothing, and install from a folder such as target/release
  --runner COMMAND  runs a command built for another CPU, such as qemu-aarch64; it writes the man pages'

fail() {
    printf 'install.sh: %s\n' "$1" >&2
    exit 2
}

umask 022
root=$(cd "$(dirname "$0")/.." && pwd)
prefix=/usr/local features='' from='' runner=''
while (($#)); do
    case $1 in
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
    --prefix | --features | --from | --runner)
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
folders=("$to"/{bin,include,lib,lib/pkgconfig,lib/cmake/ompmem,share/modulefiles/ompmem})
if ! mkdir -p "${folders[@]}" || [[ ! -w $to/lib ]]; then
    fail "cannot write to $to; choose another --prefix, and copy the tree from there with sudo if you need to"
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
elf=$(LC_ALL=C readelf --file-header --dynamic "$from/libompmem.so")
soname=$(sed -n 's/.*(SONAME).*\[\(.*\)\]$/\1/p' <<<"$elf")
[[ $elf =~ Machine:\ +AArch64 ]] && cpu=aarch64 || cpu=x86_64
# What a static link needs: Rust's standard library's list, and HIP's library if it was built in.
system='-lpthread -ldl -lm -lrt -lutil'
if [[ $elf == *'[libamdhip64'* ]]; then
    features+=' hip'
    hip=$(ldd "$from/libompmem.so" | awk '$1 ~ /^libamdhip64/ && $3 != "not" { print $3 }') || true
    system+=" ${hip:--lamdhip64}"
fi

# What goes under share/ is put together first, so that a failure installs nothing.
share=$(mktemp -d)
trap 'rm -rf "$share"' EXIT
read -ra runner_words <<<"$runner"
"${runner_words[@]}" "$from/ompmem" generate "$share" ||
    fail "cannot run $from/ompmem to write the man pages; if it is for another CPU, name an emulator with --runner"
doc=$share/doc/ompmem
mkdir -p "$doc"
# In their places, so that the manual's links work.
(cd "$root" && cp -R --parents ./*.md LICENSE-* docs examples tests/symbols.txt "$doc")
if ! "$root/scripts/licences.sh" "$doc/third-party" "$cpu-unknown-linux-gnu" "$features"; then
    rm -rf "$doc/third-party"
    echo "install.sh: the dependencies' licences are left out; they need the Rust and the crates of the build" >&2
fi

# fill_in TEMPLATE FILE
fill_in() {
    sed "s|@VERSION@|$version|; s|@SONAME@|$soname|; s|@SYSTEM_LIBRARIES@|$system|" "$root/packaging/$1.in" |
        install -m 644 /dev/stdin "$to/$2"
}

install -m 755 "$from/ompmem" "$to/bin"
install -m 755 "$from/libompmem.so" "$to/lib/libompmem.so.$version"
ln -sf "libompmem.so.$version" "$to/lib/$soname"
ln -sf "$soname" "$to/lib/libompmem.so"
install -m 644 "$from/libompmem.a" "$to/lib"
install -m 644 "$root"/include/* "$to/include"
for name in ompmem.pc ompmem-static.pc; do
    fill_in $name lib/pkgconfig/$name
done
for name in ompmem-config.cmake ompmem-config-version.cmake; do
    fill_in $name lib/cmake/ompmem/$name
done
# An earlier release may have had other crates.
rm -rf "$to/share/doc/ompmem/third-party"
fill_in modulefile "share/modulefiles/ompmem/$version"
tar -c -C "$share" --mode=u+w,go-w,a+rX . | tar -x -C "$to/share" --keep-directory-symlink --no-overwrite-dir
echo "Installed ompmem $version in $to"
