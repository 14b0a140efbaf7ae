// Checks on lists of tensors and on the numbers that scale them. None reads a tensor, or calls CUDA.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/cuda/typed_span.hpp"
#include "tutti/reduce/scalar.hpp"

namespace tutti::detail {

/// False of a NaN. It goes by the bits, which -ffast-math cannot assume away.
inline bool not_negative(float value) {
    const auto bits = to_bits<std::uint32_t>(value);
    return bits << 1 == 0 || bits <= std::uint32_t{float_layout<float>::infinity};
}

inline bool finite_and_not_negative(float value) { return is_finite(value) && not_negative(value); }

/// Two tensors that share memory, the one that starts first before the other.
inline std::optional<std::pair<std::size_t, std::size_t>> first_overlap(const tensor_spans& tensors) {
    std::vector<std::pair<std::uintptr_t, std::size_t>> by_address;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        if (tensors[i].count > 0) by_address.emplace_back(reinterpret_cast<std::uintptr_t>(tensors[i].data), i);
    }
    std::sort(by_address.begin(), by_address.end());
    for (std::size_t i = 1; i < by_address.size(); ++i) {
        const auto [address, index] = by_address[i - 1];
        if (address + tensors[index].size_bytes() > by_address[i].first) return {{index, by_address[i].second}};
    }
    return std::nullopt;
}

}  // namespace tutti::detail
