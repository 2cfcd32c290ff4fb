# shellcheck shell=bash
# Compilers for the test programs and the kernels, and the vendors' headers for the test drivers.
apt_packages gcc g++ gfortran clang-22 lld-22 llvm-22 clang-tools-22 flang-22 libomp-22-dev liboffload-22-dev \
    libamdhip64-dev valgrind
python_packages cuda nvidia-cuda-runtime-cu12==12.8.90
conda_packages rocr rocr-runtime=6.3.3
