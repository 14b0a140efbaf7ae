// The meaning of each operator on two values, whatever the user's compiler flags.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "tutti/core/element.hpp"
#include "tutti/core/float_bits.hpp"
#include "tutti/core/operators.hpp"

namespace tutti::detail {

/// The type in which values of T are combined.
template <class T>
using accumulator_t = std::conditional_t<half_float<T>, float, T>;

template <std::floating_point T>
struct float_layout {
    using bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    static constexpr int fraction_width = std::numeric_limits<T>::digits - 1;
    static constexpr int sign_position = (sizeof(T) * 8) - 1;
    static constexpr bits magnitude = std::numeric_limits<bits>::max();
    static constexpr bits infinity = magnitude >> fraction_width << fraction_width;
    /// Processors differ in which NaN an operation returns, so every result carries this one.
    static constexpr bits quiet_nan = infinity | bits{1} << (fraction_width - 1);
};

/// Hides a value from the optimiser, which then cannot fuse or reorder the operations on either side of it.
template <std::floating_point T>
T pin(T value) {
#if defined(__x86_64__)
    asm volatile("" : "+x"(value));
#elif defined(__aarch64__)
    asm volatile("" : "+w"(value));
#else
    asm volatile("" : "+m"(value));
#endif
    return value;
}

template <std::floating_point T>
bool is_nan(T value) {
    using layout = float_layout<T>;
    return (to_bits<typename layout::bits>(value) & layout::magnitude) > layout::infinity;
}

template <std::floating_point T>
bool is_finite(T value) {
    using layout = float_layout<T>;
    return (to_bits<typename layout::bits>(value) & layout::magnitude) < layout::infinity;
}

/// An integer that orders as the float does, with -0 below +0.
template <std::floating_point T>
auto order_key(T value) {
    using layout = float_layout<T>;
    const auto bits = to_bits<typename layout::bits>(value);
    return bits < 0 ? bits ^ layout::magnitude : bits;
}

/// -ffast-math may estimate a float quotient, but not a double one; and rounding that to float is still exact.
template <std::floating_point T>
T divide(T value, T divisor) {
    return static_cast<T>(pin(pin(static_cast<double>(value)) / pin(static_cast<double>(divisor))));
}

template <class T>
T canonical(T value) {
    if constexpr (complex_float<T>) {
        return {canonical(value.real()), canonical(value.imag())};
    } else if constexpr (std::floating_point<T>) {
        using layout = float_layout<T>;
        const auto bits = is_nan(value) ? layout::quiet_nan : to_bits<typename layout::bits>(value);
        return from_bits<T>(bits);
    } else {
        return value;
    }
}

template <operation Op, std::floating_point T>
T combine(T a, T b) {
    if constexpr (Op == operation::prod) {
        return pin(a * b);
    } else if constexpr (Op == operation::min) {
        return is_nan(a) || (!is_nan(b) && order_key(a) < order_key(b)) ? a : b;
    } else if constexpr (Op == operation::max) {
        return is_nan(a) || (!is_nan(b) && order_key(a) > order_key(b)) ? a : b;
    } else {
        return pin(a + b);
    }
}

template <operation Op, std::integral T>
T combine(T a, T b) {
    // At least as wide as unsigned, so that promotion to int cannot overflow.
    using wrapping = std::common_type_t<std::make_unsigned_t<T>, unsigned>;
    const auto x = static_cast<wrapping>(static_cast<std::make_unsigned_t<T>>(a));
    const auto y = static_cast<wrapping>(static_cast<std::make_unsigned_t<T>>(b));
    switch (Op) {
        case operation::min: return b < a ? b : a;
        case operation::max: return a < b ? b : a;
        case operation::prod: return static_cast<T>(x * y);
        case operation::bit_and: return static_cast<T>(x & y);
        case operation::bit_or: return static_cast<T>(x | y);
        case operation::bit_xor: return static_cast<T>(x ^ y);
        default: return static_cast<T>(x + y);
    }
}

/// Sums and means of complex numbers run as those of their parts, which leaves only the product.
template <operation Op, complex_float T>
    requires(Op == operation::prod)
T combine(T a, T b) {
    return {pin(pin(a.real() * b.real()) - pin(a.imag() * b.imag())),
            pin(pin(a.real() * b.imag()) + pin(a.imag() * b.real()))};
}

}  // namespace tutti::detail
