# shellcheck shell=bash
# An older clang, a newer libomp and a newer GCC. The test device for libgomp speaks the plugin interface of GCC 12.
apt_packages gcc-12 clang-19 clang-tools-19 llvm-19
unpacked_packages llvm19 libomp-19-dev libomp5-19
conda_packages libomp23 llvm-openmp=23
conda_packages gcc16 gcc_impl_linux-64=16 gfortran_impl_linux-64=16
