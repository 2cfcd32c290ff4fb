// ompmem.hpp on two host-backed devices. With WRONG defined, it must not compile.
#include <ompmem.hpp>

#include <array>
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <string>
#include <vector>

#define CHECK(...) ((__VA_ARGS__) ? void() : (std::fprintf(stderr, "line %d\n", __LINE__), std::exit(1)))

template <class Exception = ompmem::error, class Call> bool throws(const char *cause, Call call) {
    try {
        call();
    } catch (const Exception &error) {
        return std::string(error.what()).find(cause) != std::string::npos;
    }
    return false;
}

template <class T> std::vector<T> contents(const ompmem::buffer<T> &buffer) {
    std::vector<T> elements(buffer.size());
    buffer.copy_to(elements);
    return elements;
}

static_assert(!std::is_copy_constructible_v<ompmem::buffer<int>> && !std::is_copy_assignable_v<ompmem::buffer<int>>);
static_assert(std::is_nothrow_move_constructible_v<ompmem::buffer<int>>);

static void fills_convert_the_value() {
    ompmem::buffer<double> numbers(3, 1);
    numbers.fill(2);
    ompmem::fill(numbers.data() + 1, 2, 1.0f, 1);
    CHECK(contents(numbers) == std::vector{2.0, 1.0, 1.0});
    CHECK(throws("ompx_target_fill: 32 bytes at offset 0 overrun", [&] { ompmem::fill(numbers.data(), 4, 0, 1); }));
    CHECK(throws("belongs to device 1", [&] { ompmem::fill(numbers.data(), 1, 0); }));
    CHECK(throws("overflow", [&] { ompmem::fill(numbers.data(), std::size_t(1) << 61, 0, 1); }));
    CHECK(contents(numbers) == std::vector{2.0, 1.0, 1.0});
    ompmem::buffer<std::complex<float>> pairs(1);
    pairs.fill({1, 2});
    CHECK(contents(pairs)[0] == std::complex<float>(1, 2));
}

static void copies_take_contiguous_containers() {
    ompmem::buffer<int> first(3, 0), second(3, 1), on_host(3, omp_get_initial_device()), none(0);
    int plain[3] = {};
    first.copy_from(std::array{1, 2, 3});
    first.copy_to(second);
    on_host.copy_from(second);
    on_host.copy_to(plain);
    CHECK(plain[0] == 1 && plain[2] == 3 && on_host.device() == 2);
    CHECK(throws("has 3 elements, but the source has 4", [&] { first.copy_from(std::vector<int>(4)); }));
    CHECK(contents(first) == std::vector{1, 2, 3});
    none.fill(1);
    CHECK(none.empty() && !none.data() && contents(none).empty());
#if WRONG == 1
    first.copy_from(std::vector<float>(3));
#elif WRONG == 2
    first.copy_from(std::list<int>(3));
#elif WRONG == 3
    ompmem::buffer<std::string> texts(1);
#endif
}

static void a_buffer_frees_once() {
    {
        ompmem::buffer<char> first(100, 1), second(std::move(first)), third(7, 1);
        CHECK(first.empty() && second.size() == 100 && ompmem::memory_info(1).live == 107);
        third = std::move(second);
        CHECK(third.device() == 1 && ompmem::memory_info(1).live == 100);
    }
    CHECK(ompmem::memory_info(1).live == 0);
    CHECK(throws("no room for 1152921504606846976 bytes (total", [] { ompmem::buffer<char>(std::size_t(1) << 60); }));
    CHECK(throws("there is no device 9", [] { ompmem::buffer<char>(1, 9); }));
}

static void the_allocator_pins() {
    using allocator = ompmem::pinned_allocator<int>;
    std::vector<int, allocator> numbers(1000, 7, allocator(1));
    std::list<int, allocator> nodes(2, 5);
    ompx_pointer_info_t info;
    CHECK(ompx_target_pointer_info(numbers.data(), &info) == 0 && info.kind == ompx_memory_pinned);
    CHECK(info.device_num == 1 && numbers.get_allocator() != nodes.get_allocator() && allocator(0) == allocator());
    ompmem::buffer<int> buffer(numbers.size());
    buffer.copy_from(numbers);
    CHECK(contents(buffer).back() == 7);
    CHECK(throws<std::bad_alloc>("no room", [&] { numbers.reserve(std::size_t(1) << 58); }));
}

int main() {
    fills_convert_the_value();
    copies_take_contiguous_containers();
    a_buffer_frees_once();
    the_allocator_pins();
}
