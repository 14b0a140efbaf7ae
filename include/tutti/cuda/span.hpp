// Data in a GPU's memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "tutti/core/buffer.hpp"
#include "tutti/core/half.hpp"

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*, readability-identifier-naming): CUDA's own names
struct __half;
struct __nv_bfloat16;
// NOLINTEND(*-reserved-identifier, cert-dcl*, readability-identifier-naming)

namespace tutti {

/// A pointer to device memory, and a count. It is no range, since the host must not read it.
template <class T>
class device_span {
public:
    using element_type = T;

    device_span() = default;
    device_span(T* first, std::size_t count) : data_(first), size_(count) {}

    template <class Mutable>
        requires std::same_as<const Mutable, T>
    device_span(device_span<Mutable> other) : device_span(other.data(), other.size()) {}

    [[nodiscard]] T* data() const { return data_; }
    [[nodiscard]] std::size_t size() const { return size_; }
    [[nodiscard]] std::size_t size_bytes() const { return size_ * sizeof(T); }
    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] device_span subspan(std::size_t offset, std::size_t count) const { return {data_ + offset, count}; }

private:
    T* data_ = nullptr;
    std::size_t size_ = 0;
};

namespace detail {

template <class T>
inline constexpr bool lies_on_device<device_span<T>> = true;

/// CUDA's 16-bit floats have the bits of tutti's.
template <class T>
using device_element_t = std::conditional_t<
    std::same_as<const T, const __half>, float16,
    std::conditional_t<std::same_as<const T, const __nv_bfloat16>, bfloat16, std::remove_const_t<T>>>;

}  // namespace detail
}  // namespace tutti
