// Sets a buffer on the default device to 1, and then its first half to -1.
//
//   g++ -std=c++17 -Iinclude examples/buffer.cpp -Ltarget/release -Wl,-rpath,target/release -lompmem
#include <cstdio>
#include <ompmem.hpp>
#include <vector>

int main() {
    ompmem::buffer<double> line(4);
    line.fill(1);
    ompmem::fill(line.data(), 2, -1, line.device());
    std::vector<double, ompmem::pinned_allocator<double>> on_host(line.size());
    line.copy_to(on_host);
    for (double element : on_host)
        std::printf("%5.1f", element);
    std::puts("");
}
