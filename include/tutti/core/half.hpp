// The two 16-bit floats. Conversions use integers alone, so no compiler flag or processor mode changes them.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>

#include "tutti/core/float_bits.hpp"

namespace tutti {
namespace detail {

/// `value >> shift`, rounded to nearest, ties to even.
constexpr std::uint32_t shift_rounding(std::uint32_t value, std::uint32_t shift) {
    return (value + (1U << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

}  // namespace detail

/// IEEE 754 binary16. Converts to float exactly, and from float to nearest even.
class float16 {
public:
    float16() = default;

    constexpr float16(float value) : bits_(narrow(detail::to_bits<std::uint32_t>(value))) {}

    constexpr operator float() const {
        const std::uint32_t sign = (bits_ & 0x8000U) << 16;
        const std::uint32_t magnitude = bits_ & 0x7fffU;
        if (magnitude >= 0x7c00) return detail::from_bits<float>(sign | 0x7f800000 | magnitude << 13);
        if (magnitude >= 0x0400) return std::bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
        if (magnitude == 0) return std::bit_cast<float>(sign);
        const auto shift = static_cast<std::uint32_t>(std::countl_zero(magnitude) - 21);
        return std::bit_cast<float>(sign | ((magnitude << (shift + 13)) + ((rebias - shift) << 23)));
    }

private:
    static constexpr std::uint32_t rebias = 127 - 15;

    static constexpr std::uint16_t narrow(std::uint32_t wide) {
        const std::uint32_t magnitude = wide & 0x7fffffff;
        const std::uint32_t exponent = magnitude >> 23;
        std::uint32_t result = 0;
        if (magnitude > 0x7f800000) {
            result = 0x7e00;
        } else if (exponent >= rebias + 31) {
            result = 0x7c00;
        } else if (exponent > rebias) {
            result = detail::shift_rounding(magnitude - (rebias << 23), 13);
        } else if (exponent + 10 >= rebias) {
            result = detail::shift_rounding((magnitude & 0x7fffff) | 0x800000, rebias + 14 - exponent);
        }
        return static_cast<std::uint16_t>((wide >> 16 & 0x8000) | result);
    }

    std::uint16_t bits_;
};

/// The upper half of a float: its range, with 8 bits of precision. Converts as float16 does.
class bfloat16 {
public:
    bfloat16() = default;

    constexpr bfloat16(float value) : bits_(narrow(detail::to_bits<std::uint32_t>(value))) {}

    constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits_} << 16); }

private:
    static constexpr std::uint16_t narrow(std::uint32_t wide) {
        const bool not_a_number = (wide & 0x7fffffff) > 0x7f800000;
        return static_cast<std::uint16_t>(not_a_number ? wide >> 16 | 0x40 : detail::shift_rounding(wide, 16));
    }

    std::uint16_t bits_;
};

namespace detail {

template <class T>
concept half_float = std::same_as<T, float16> || std::same_as<T, bfloat16>;

template <class Half, int Digits, int MaxExponent>
struct half_limits : std::numeric_limits<float> {
    static constexpr bool is_iec559 = std::same_as<Half, float16>;
    static constexpr int digits = Digits;
    static constexpr int digits10 = (Digits - 1) * 3 / 10;
    static constexpr int max_digits10 = digits10 + 2;
    static constexpr int max_exponent = MaxExponent;
    static constexpr int min_exponent = 3 - MaxExponent;
    static constexpr int max_exponent10 = MaxExponent * 3 / 10;
    static constexpr int min_exponent10 = (min_exponent - 1) * 3 / 10;

    static constexpr Half min() noexcept { return with_bits(one_in_exponent); }
    static constexpr Half max() noexcept { return with_bits(infinite - 1); }
    static constexpr Half lowest() noexcept { return with_bits(0x8000 + infinite - 1); }
    static constexpr Half epsilon() noexcept { return 1.0F / one_in_exponent; }
    static constexpr Half round_error() noexcept { return 0.5F; }
    static constexpr Half infinity() noexcept { return with_bits(infinite); }
    static constexpr Half quiet_NaN() noexcept { return with_bits(infinite + (one_in_exponent / 2)); }
    static constexpr Half signaling_NaN() noexcept { return with_bits(infinite + 1); }
    static constexpr Half denorm_min() noexcept { return with_bits(1); }

private:
    static constexpr int one_in_exponent = 1 << (Digits - 1);
    static constexpr int infinite = 0x8000 - one_in_exponent;
    static constexpr Half with_bits(int bits) { return std::bit_cast<Half>(static_cast<std::uint16_t>(bits)); }
};

}  // namespace detail

/// Arithmetic on halves happens in float; these round the result back.
template <detail::half_float Half, std::convertible_to<float> Number>
constexpr Half& operator+=(Half& a, Number b) {
    return a = a + static_cast<float>(b);
}

template <detail::half_float Half, std::convertible_to<float> Number>
constexpr Half& operator-=(Half& a, Number b) {
    return a = a - static_cast<float>(b);
}

template <detail::half_float Half, std::convertible_to<float> Number>
constexpr Half& operator*=(Half& a, Number b) {
    return a = a * static_cast<float>(b);
}

template <detail::half_float Half, std::convertible_to<float> Number>
constexpr Half& operator/=(Half& a, Number b) {
    return a = a / static_cast<float>(b);
}

}  // namespace tutti

template <>
class std::numeric_limits<tutti::float16> : public tutti::detail::half_limits<tutti::float16, 11, 16> {};

template <>
class std::numeric_limits<tutti::bfloat16> : public tutti::detail::half_limits<tutti::bfloat16, 8, 128> {};
