# shellcheck shell=bash
# Two OpenCL runtimes for the CPU: Debian's PoCL has SVM, and conda-forge's has Intel's USM too.
apt_packages ocl-icd-libopencl1 opencl-c-headers pocl-opencl-icd
conda_packages pocl pocl-cpu=7.1
