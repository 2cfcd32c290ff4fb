// ompmem for C++17: typed fills, a buffer that owns device memory, and an allocator of pinned memory.
//
// A refused or failed call throws ompmem::error, and a refused call changes no memory. Every call has finished its work
// when it returns. ompmem.h describes the routines underneath.
//
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef OMPMEM_HPP
#define OMPMEM_HPP

#include "ompmem.h"

#include <cstddef>
#include <iterator>
#include <limits>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace ompmem {

struct error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// What pinned_allocator throws, because that is what the users of an allocator catch.
class bad_alloc : public std::bad_alloc {
  public:
    explicit bad_alloc(const char *message) : cause_(message) {}
    const char *what() const noexcept override {
        return cause_.what();
    }

  private:
    error cause_;
};

namespace detail {

inline void check(bool is_done) {
    if (!is_done)
        throw error(ompx_target_last_error());
}

template <class T> constexpr std::size_t most = std::numeric_limits<std::size_t>::max() / sizeof(T);

template <class T> std::size_t bytes(std::size_t count) {
    if (count > most<T>)
        throw error("ompmem: " + std::to_string(count) + " elements overflow the address space");
    return count * sizeof(T);
}

// Stores the host as -1, because its other number changes when a library that is loaded later adds devices.
inline int lasting(int device) noexcept {
    return device == omp_get_initial_device() ? ompx_initial_device : device;
}

// Excludes an argument from template deduction, so that it is converted as in an assignment.
template <class T> struct same {
    using type = T;
};

} // namespace detail

// Sets count elements in the memory of a device.
template <class T>
void fill(T *pointer, std::size_t count, const typename detail::same<T>::type &value,
          int device = omp_get_default_device()) {
    static_assert(std::is_trivially_copyable_v<T>, "elements are copied as bytes");
    detail::check(ompx_target_fill(pointer, std::addressof(value), sizeof(T), detail::bytes<T>(count), device) == 0);
}

inline ompx_memory_info_t memory_info(int device = omp_get_default_device()) {
    ompx_memory_info_t info{};
    detail::check(ompx_target_memory_info(device, &info) == 0);
    return info;
}

// Owns an array of uninitialised elements in the memory of a device.
template <class T> class buffer {
    static_assert(std::is_trivially_copyable_v<T>, "elements are copied as bytes");
    static_assert(alignof(T) <= 64, "blocks are aligned to 64 bytes");

  public:
    using value_type = T;

    buffer() noexcept = default;

    explicit buffer(std::size_t count, int device = omp_get_default_device())
        : size_(count), device_(detail::lasting(device)) {
        if (count > 0) {
            data_ = static_cast<T *>(omp_target_alloc(detail::bytes<T>(count), device_));
            detail::check(data_ != nullptr);
        }
    }

    buffer(buffer &&other) noexcept {
        swap(other);
    }

    buffer &operator=(buffer &&other) noexcept {
        buffer(std::move(other)).swap(*this);
        return *this;
    }

    ~buffer() {
        if (data_)
            omp_target_free(data_, device_);
    }

    void swap(buffer &other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        std::swap(device_, other.device_);
    }

    // The device's address, for is_device_ptr and other libraries. It is null if there is no element.
    T *data() noexcept {
        return data_;
    }

    const T *data() const noexcept {
        return data_;
    }

    std::size_t size() const noexcept {
        return size_;
    }

    bool empty() const noexcept {
        return size_ == 0;
    }

    int device() const noexcept {
        return device_ == ompx_initial_device ? omp_get_initial_device() : device_;
    }

    void fill(const T &value) {
        ompmem::fill(data_, size_, value, device_);
    }

    // The other side is a buffer or a contiguous container on the host, with the same element type and count.
    template <class Container> void copy_from(const Container &source) {
        copy(*this, source);
    }

    template <class Container> void copy_to(Container &&destination) const {
        copy(destination, *this);
    }

  private:
    T *data_ = nullptr;
    std::size_t size_ = 0;
    int device_ = ompx_initial_device;

    template <class Side> static int device_of(const Side &side) noexcept {
        if constexpr (std::is_base_of_v<buffer, Side>)
            return static_cast<const buffer &>(side).device_;
        else
            return ompx_initial_device;
    }

    template <class To, class From> static void copy(To &to, const From &from) {
        static_assert(std::is_same_v<decltype(std::data(to)), T *>, "the destination has writable elements of type T");
        static_assert(std::is_same_v<std::decay_t<decltype(*std::data(from))>, T>, "the source has elements of type T");
        const std::size_t count = std::size(to), given = std::size(from);
        if (count != given)
            throw error("ompmem: the destination has " + std::to_string(count) + " elements, but the source has " +
                        std::to_string(given));
        if (count > 0)
            detail::check(omp_target_memcpy(std::data(to), std::data(from), count * sizeof(T), 0, 0, device_of(to),
                                            device_of(from)) == 0);
    }
};

// Allocates pinned (page-locked) host memory, which its device copies fastest:
// std::vector<double, ompmem::pinned_allocator<double>>.
template <class T> class pinned_allocator {
  public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    pinned_allocator() noexcept : pinned_allocator(omp_get_default_device()) {}
    explicit pinned_allocator(int device) noexcept : device_(detail::lasting(device)) {}
    template <class Other> pinned_allocator(const pinned_allocator<Other> &other) noexcept : device_(other.device()) {}

    T *allocate(std::size_t count) {
        static_assert(alignof(T) <= 64, "blocks are aligned to 64 bytes");
        if (count > detail::most<T>)
            throw std::bad_array_new_length();
        void *block = ompx_target_alloc_pinned(count * sizeof(T), device_);
        if (!block && count > 0)
            throw bad_alloc(ompx_target_last_error());
        return static_cast<T *>(block);
    }

    void deallocate(T *block, std::size_t) noexcept {
        omp_target_free(block, device_);
    }

    int device() const noexcept {
        return device_;
    }

    template <class Other> bool operator==(const pinned_allocator<Other> &other) const noexcept {
        return device_ == other.device();
    }

    template <class Other> bool operator!=(const pinned_allocator<Other> &other) const noexcept {
        return device_ != other.device();
    }

  private:
    int device_;
};

} // namespace ompmem

#endif
