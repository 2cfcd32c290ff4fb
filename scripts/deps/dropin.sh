# shellcheck shell=bash
# An older clang, a newer libomp and a newer GCC. The test device for libgomp speaks the plugin interface of GCC 12.
apt_packages gcc-12 clang-19 clang-tools-19 lld-19 llvm-19
unpacked_packages llvm19 libomp-19-dev libomp5-19
# For the real runtimes on the test drivers. Installed, a plugin would be loaded into every program of GCC's.
unpacked_packages nvptx libgomp-plugin-nvptx1
unpacked_packages gcn libgomp-plugin-amdgcn1
# For real images, which NVIDIA's tools link with our device heap. Installed, these would bring the plugin with them.
apt_packages gcc-11 g++-12 gfortran-12
unpacked_packages offload gcc-11-offload-nvptx gcc-12-offload-nvptx nvptx-tools
conda_packages ptxas cuda-nvcc-tools=12.4
if [[ -d $OMPMEM_TEST_DEPS/ptxas ]]; then
    # What clang takes for a CUDA toolkit.
    mkdir -p "$OMPMEM_TEST_DEPS"/ptxas/{include,lib64}
    echo '#define CUDA_VERSION 12040' >"$OMPMEM_TEST_DEPS/ptxas/include/cuda.h"
fi
conda_packages libomp23 llvm-openmp=23
conda_packages gcc16 gcc_impl_linux-64=16 gfortran_impl_linux-64=16
# A libgomp that is too old to be supported. The package lacks the name that programs ask for.
conda_packages libgomp10 libgomp=10
if [[ -d $OMPMEM_TEST_DEPS/libgomp10 ]]; then
    ln -sf libgomp.so.1.0.0 "$OMPMEM_TEST_DEPS/libgomp10/lib/libgomp.so.1"
fi
