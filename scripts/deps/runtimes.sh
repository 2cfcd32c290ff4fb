# shellcheck shell=bash
python_packages pyomp pyomp==0.6.0
# Intel's compiler and its OpenCL CPU device. Its OpenMP runtime is a wheel.
conda_packages icx dpcpp_impl_linux-64=2025.3.2 intel-opencl-rt=2025.3.2
python_files icx intel-openmp==2025.3.2
