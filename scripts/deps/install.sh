# shellcheck shell=bash
apt_packages binutils cmake make pkg-config
# To try the man pages, the completions and the modulefile. The two module systems conflict with each other.
apt_packages man-db zsh fish tcl lua5.3 lua-filesystem lua-json lua-posix lua-term
unpacked_packages modules environment-modules
unpacked_packages lmod lmod
