# shellcheck shell=bash
apt_packages binutils cmake make pkg-config
