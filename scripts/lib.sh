# shellcheck shell=bash
# What the scripts under deps/ share. Each installs only what is missing, and says so first.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Test dependencies that are not system packages go here.
export OMPMEM_TEST_DEPS=${OMPMEM_TEST_DEPS:-${XDG_CACHE_HOME:-$HOME/.cache}/ompmem-test-deps}
# Where hip-runtime-sys finds Debian's HIP headers.
export HIP_PATH=${HIP_PATH:-/usr}
cd "$ROOT" || exit

apt_get() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=600 "$@" >/dev/null
}

# apt_packages NAME...
apt_packages() {
    local name missing=()
    for name in "$@"; do
        dpkg-query -W -f '${Status}' "$name" 2>/dev/null | grep -q 'ok installed' || missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    echo "Installing with apt: ${missing[*]}"
    apt_get update
    apt_get --no-install-recommends install "${missing[@]}"
}

# unpacked_packages FOLDER NAME...: unpacks Debian's packages into $OMPMEM_TEST_DEPS/FOLDER, for those that
# conflict with installed ones.
unpacked_packages() {
    local prefix=$OMPMEM_TEST_DEPS/$1 file
    shift
    [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$*" ]] && return
    echo "Unpacking with apt into $prefix: $*"
    mkdir -p "$prefix"
    apt_get update
    (cd "$prefix" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@")
    for file in "$prefix"/*.deb; do
        dpkg -x "$file" "$prefix"
        rm "$file"
    done
    echo "$*" >"$prefix/.installed"
}

# python_packages FOLDER SPEC...: unpacks wheels into $OMPMEM_TEST_DEPS/FOLDER.
python_packages() {
    local prefix=$OMPMEM_TEST_DEPS/$1
    shift
    [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$*" ]] && return
    echo "Installing with pip into $prefix: $*"
    python3 -m pip --version >/dev/null 2>&1 || apt_packages python3-pip
    python3 -m pip install -q --root-user-action=ignore --disable-pip-version-check --upgrade --target "$prefix" "$@"
    echo "$*" >"$prefix/.installed"
}

# python_files FOLDER SPEC: adds the libraries and headers of a wheel to the conda environment $OMPMEM_TEST_DEPS/FOLDER.
python_files() {
    local prefix=$OMPMEM_TEST_DEPS/$1
    [[ ! -d $prefix || -f $prefix/.$2 ]] && return
    echo "Installing with pip into $prefix: $2"
    python3 -m pip install -q --root-user-action=ignore --disable-pip-version-check --no-deps --ignore-installed \
        --prefix "$prefix" "$2"
    touch "$prefix/.$2"
}

# npm_packages FOLDER SPEC...: installs them into $OMPMEM_TEST_DEPS/FOLDER/node_modules.
npm_packages() {
    local prefix=$OMPMEM_TEST_DEPS/$1
    shift
    [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$*" ]] && return
    command -v npm >/dev/null || apt_packages npm
    echo "Installing with npm into $prefix: $*"
    npm install --silent --prefix "$prefix" "$@"
    echo "$*" >"$prefix/.installed"
}

# conda_packages FOLDER SPEC...: makes the conda-forge environment $OMPMEM_TEST_DEPS/FOLDER.
conda_packages() {
    local prefix=$OMPMEM_TEST_DEPS/$1 conda
    shift
    [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$*" ]] && return
    if ! conda=$(command -v micromamba mamba conda | head -1) || [[ -z $conda ]]; then
        echo "Skipping $*: micromamba is not installed, so the tests that need it will show as ignored"
        return
    fi
    echo "Installing from conda-forge into $prefix: $*"
    "$conda" create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
    echo "$*" >"$prefix/.installed"
}

test_dependencies() {
    local script
    for script in scripts/deps/*.sh; do
        # shellcheck source=/dev/null
        . "$script"
    done
}

aarch64_dependencies() {
    local rust
    rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    apt_packages qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    conda_packages aarch64 "rust=$rust" "rust-std-aarch64-unknown-linux-gnu=$rust"
}

# archive_dependencies x86_64|aarch64: the compilers of a binary archive, and glibc 2.28 to link it with.
archive_dependencies() {
    local rust platform=linux-${1/x86_64/64}
    rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    conda_packages "archive-$1" "rust=$rust" "rust-std-$1-unknown-linux-gnu=$rust" "gcc_impl_$platform=14" \
        "sysroot_$platform=2.28" >&2
}

# archive_root x86_64|aarch64 FOLDER: makes a root folder with all that an archive may need: glibc 2.28 and libgcc_s.
archive_root() {
    local tools=$OMPMEM_TEST_DEPS/archive-$1 triple=$1-conda-linux-gnu
    mkdir -p "$2/lib64"
    cp -P "$tools/$triple"/sysroot/lib64/*.so* "$tools/lib/gcc/$triple"/*/libgcc_s.so.1 "$2/lib64"
    ln -s lib64 "$2/lib"
}

archive_check_dependencies() {
    apt_packages binutils bubblewrap pkg-config qemu-user
    archive_dependencies x86_64
    archive_dependencies aarch64
}
