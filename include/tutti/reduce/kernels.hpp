// Picks the kernel for a type, an operator and the processor that the program finds itself on.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tutti/reduce/instruction_set.hpp"
#include "tutti/reduce/job.hpp"
#include "tutti/reduce/portable.hpp"
#include "tutti/reduce/vector.hpp"

namespace tutti::detail {

/// Integer types of one size and sign share kernels.
template <std::size_t Bytes>
using unsigned_of_size = std::conditional_t<
    Bytes == 1, std::uint8_t,
    std::conditional_t<Bytes == 2, std::uint16_t, std::conditional_t<Bytes == 4, std::uint32_t, std::uint64_t>>>;

template <class T, operation Op>
reduce_kernel vector_kernel([[maybe_unused]] instruction_set set) {
#if defined(__x86_64__)
    if (set == instruction_set::avx512) return avx512::reduce<T, Op>;
    if (set == instruction_set::avx2) return avx2::reduce<T, Op>;
#elif defined(__aarch64__)
    if (set == instruction_set::neon) return neon::reduce<T, Op>;
#endif
    return portable::reduce<T, Op>;
}

template <class T, operation Op>
reduce_kernel builtin_kernel(instruction_set set) {
    using enum operation;
    if constexpr (std::same_as<T, bool>) {
        constexpr bool conjunction = Op == prod || Op == min || Op == bit_and;
        constexpr operation logical = conjunction ? bit_and : bit_or;
        return vector_kernel<std::uint8_t, (Op == bit_xor ? bit_xor : logical)>(set);
    } else if constexpr (complex_float<T> && Op != prod) {
        return vector_kernel<typename T::value_type, Op>(set);
    } else if constexpr (complex_float<T> || sizeof(T) > sizeof(std::uint64_t)) {
        return portable::reduce<T, Op>;
    } else if constexpr (std::integral<T>) {
        // Only an order depends on the sign; the other operators wrap the same way on both.
        using bits = unsigned_of_size<sizeof(T)>;
        constexpr bool signed_order = std::is_signed_v<T> && (Op == min || Op == max);
        return vector_kernel<std::conditional_t<signed_order, std::make_signed_t<bits>, bits>, Op>(set);
    } else {
        return vector_kernel<T, Op>(set);
    }
}

}  // namespace tutti::detail
