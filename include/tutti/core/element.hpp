// The element types that tutti knows, and the tag that stands for one once the type is erased.
#pragma once

#include <array>
#include <bit>
#include <complex>
#include <concepts>
#include <cstdint>
#include <string_view>

#include "tutti/core/half.hpp"

namespace tutti {

/// For `min` and `max`, which give the least or the greatest value with its `rank`, and on a tie the lowest rank.
/// `T` is float, double, or an integer of 32 or 64 bits.
template <class T>
struct with_rank {
    T value;
    int rank;
};

template <class T>
with_rank(T, int) -> with_rank<T>;

/// An element type as a value. Later releases may add types, at the end.
enum class datatype : std::uint8_t {
    opaque,  ///< any other trivially copyable type
    boolean,
    int8,
    int16,
    int32,
    int64,
    int128,
    uint8,
    uint16,
    uint32,
    uint64,
    uint128,
    float16,
    bfloat16,
    float32,
    float64,
    complex64,
    complex128,
    int32_with_rank,
    int64_with_rank,
    uint32_with_rank,
    uint64_with_rank,
    float32_with_rank,
    float64_with_rank,
};

}  // namespace tutti

namespace tutti::detail {

using element = datatype;

inline constexpr std::size_t element_types = static_cast<std::size_t>(element::float64_with_rank) + 1;

template <class T>
concept real_float = half_float<T> || std::same_as<T, float> || std::same_as<T, double>;

template <class T>
concept complex_float = std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>;

template <class T>
concept ranked = std::same_as<T, with_rank<decltype(T::value)>>;

/// An enumerator's name. The value may come from another rank, so it is not trusted to be in range.
template <class Enum, std::size_t Count>
constexpr std::string_view name_in(const std::array<const char*, Count>& names, Enum value) {
    const auto index = static_cast<std::size_t>(value);
    return index < Count ? names[index] : "unknown";
}

constexpr std::string_view name_of(element type) {
    // clang-format off
    constexpr std::array names{
        "byte", "bool", "int8", "int16", "int32", "int64", "int128", "uint8", "uint16", "uint32", "uint64", "uint128",
        "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "int32 with rank", "int64 with rank",
        "uint32 with rank", "uint64 with rank", "float32 with rank", "float64 with rank"};
    // clang-format on
    return name_in(names, type);
}

/// 1 for an opaque type, whose data is counted in bytes.
constexpr std::size_t size_of(element type) {
    constexpr std::array<std::uint8_t, element_types> sizes{1, 1, 1, 2, 4, 8,  16, 1,  2, 4,  8, 16,
                                                            2, 2, 4, 8, 8, 16, 8,  16, 8, 16, 8, 16};
    const auto index = static_cast<std::size_t>(type);
    return index < sizes.size() ? sizes[index] : 1;
}

template <class T>
consteval element element_of() {
    if (std::same_as<T, bool>) return element::boolean;
    if (std::integral<T>) {
        const element narrowest = std::is_signed_v<T> ? element::int8 : element::uint8;
        return static_cast<element>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
    }
    if (std::same_as<T, float16>) return element::float16;
    if (std::same_as<T, bfloat16>) return element::bfloat16;
    if (std::same_as<T, float>) return element::float32;
    if (std::same_as<T, double>) return element::float64;
    if (std::same_as<T, std::complex<float>>) return element::complex64;
    if (std::same_as<T, std::complex<double>>) return element::complex128;
    if constexpr (ranked<T>) {
        int place = static_cast<int>(element::int32_with_rank);
        for (const element each :
             {element::int32, element::int64, element::uint32, element::uint64, element::float32, element::float64}) {
            if (each == element_of<decltype(T::value)>()) return static_cast<element>(place);
            ++place;
        }
    }
    return element::opaque;
}

}  // namespace tutti::detail
