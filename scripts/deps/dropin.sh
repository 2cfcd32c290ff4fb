# shellcheck shell=bash
# The test device for libgomp speaks the plugin interface of GCC 12.
apt_packages gcc-12
