// Between a tensor's values and the type that they travel as, in one pass each way. Every instruction set gives the
// same bits.
#pragma once

#include <cstddef>
#include <cstring>

#include "tutti/reduce/kernels.hpp"

namespace tutti::detail {

/// `wire` becomes `values` times `weight`, as `Wire`. If the types are alike, the two may be the same.
template <class Wire, class Tensor>
void pack_values([[maybe_unused]] instruction_set set, std::byte* wire, const Tensor* values, std::size_t count,
                 accumulator_t<Tensor> weight) {
    std::size_t at = 0;
#if defined(__x86_64__)
    if (set == instruction_set::avx512) at = avx512::pack<Wire>(wire, values, count, weight);
    if (set == instruction_set::avx2) at = avx2::pack<Wire>(wire, values, count, weight);
#elif defined(__aarch64__)
    if (set == instruction_set::neon) at = neon::pack<Wire>(wire, values, count, weight);
#endif
    for (; at < count; ++at) {
        const Wire packed = canonical(pin(values[at] * weight));
        std::memcpy(wire + (at * sizeof(Wire)), &packed, sizeof packed);
    }
}

/// `values` becomes `wire` over `divisor`. Returns the sum of their squares, as they are stored.
template <class Wire, class Tensor>
double unpack_values([[maybe_unused]] instruction_set set, Tensor* values, const std::byte* wire, std::size_t count,
                     accumulator_t<Tensor> divisor) {
    square_sums squares{};
    std::size_t at = 0;
#if defined(__x86_64__)
    if (set == instruction_set::avx512) at = avx512::unpack<Wire>(values, wire, count, divisor, squares);
    if (set == instruction_set::avx2) at = avx2::unpack<Wire>(values, wire, count, divisor, squares);
#elif defined(__aarch64__)
    if (set == instruction_set::neon) at = neon::unpack<Wire>(values, wire, count, divisor, squares);
#endif
    for (; at < count; ++at) {
        values[at] =
            canonical(divide<accumulator_t<Tensor>>(portable::load<Wire>(wire + (at * sizeof(Wire))), divisor));
        const double value = values[at];
        squares[at % square_lanes] = pin(squares[at % square_lanes] + pin(value * value));
    }
    double total = 0;
    for (const double each : squares) total = pin(total + each);
    return canonical(total);
}

}  // namespace tutti::detail
