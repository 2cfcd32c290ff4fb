cmake_minimum_required(VERSION 3.13)
project(user C CXX Fortran)
find_package(ompmem ${WANTED} REQUIRED)

add_executable(shared memset.c)
target_link_libraries(shared PRIVATE ompmem::ompmem)

add_executable(static memset.c)
target_link_libraries(static PRIVATE ompmem::static)

add_executable(cpp buffer.cpp)
target_compile_features(cpp PRIVATE cxx_std_17)
target_link_libraries(cpp PRIVATE ompmem::ompmem)

add_executable(fortran fill.f90 ${ompmem_FORTRAN_MODULE})
target_link_libraries(fortran PRIVATE ompmem::ompmem)
