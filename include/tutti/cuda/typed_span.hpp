#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tutti/core/element.hpp"

namespace tutti::detail {

/// Values on the host or on a GPU, whose type is known at run time.
struct typed_span {
    std::byte* data = nullptr;
    std::size_t count = 0;
    element type = element::float32;
    std::uint32_t layout = 0;  ///< a digest of a tensor's shape and strides, where those are known

    [[nodiscard]] std::size_t size_bytes() const { return count * size_of(type); }

    [[nodiscard]] typed_span subspan(std::size_t first, std::size_t length) const {
        return {data + (first * size_of(type)), length, type};
    }
};

using tensor_spans = std::vector<typed_span>;

constexpr bool can_be_averaged(element type) { return type >= element::float16 && type <= element::float64; }

}  // namespace tutti::detail
