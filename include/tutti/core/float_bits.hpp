// Between a float and its bits, whatever the user's compiler flags.
//
// Under -ffast-math, clang takes each float that a function gets or returns for finite, and drops the tests and the
// branches that say otherwise, also those on its bits. It cannot follow the bits through an empty `asm`.
#pragma once

#include <bit>
#include <concepts>
#include <type_traits>

namespace tutti::detail {

template <std::integral Bits>
Bits hidden_at_run_time(Bits bits) {
    asm("" : "+r"(bits));
    return bits;
}

template <std::integral Bits, std::floating_point T>
constexpr Bits to_bits(T value) {
    const auto bits = std::bit_cast<Bits>(value);
    return std::is_constant_evaluated() ? bits : hidden_at_run_time(bits);
}

template <std::floating_point T, std::integral Bits>
constexpr T from_bits(Bits bits) {
    return std::bit_cast<T>(std::is_constant_evaluated() ? bits : hidden_at_run_time(bits));
}

}  // namespace tutti::detail
