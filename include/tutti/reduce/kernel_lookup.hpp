// The kernels by a type and an operator that are known only at run time. These are templates, so that only a file which
// uses them compiles every kernel.
#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>

#include "tutti/reduce/kernels.hpp"

namespace tutti::detail {

template <class T, operation Op>
reduce_kernel kernel_if_any([[maybe_unused]] instruction_set set) {
    if constexpr (element_of<T>() != element::opaque && takes<T>(Op)) return builtin_kernel<T, Op>(set);
    return nullptr;
}

/// Null where the operator means nothing on the type.
template <class T>
reduce_kernel find_kernel(operation op, instruction_set set) {
    using enum operation;
    switch (op) {
        case sum: return kernel_if_any<T, sum>(set);
        case prod: return kernel_if_any<T, prod>(set);
        case min: return kernel_if_any<T, min>(set);
        case max: return kernel_if_any<T, max>(set);
        case avg: return kernel_if_any<T, avg>(set);
        case bit_and: return kernel_if_any<T, bit_and>(set);
        case bit_or: return kernel_if_any<T, bit_or>(set);
        case bit_xor: return kernel_if_any<T, bit_xor>(set);
        default: return nullptr;
    }
}

template <class... Types>
struct kernels_of {
    static reduce_kernel find(element type, operation op, instruction_set set) {
        static constexpr auto by_type = [] {
            std::array<reduce_kernel (*)(operation, instruction_set), element_types> all{};
            all.fill(find_kernel<std::byte>);
            ((all[static_cast<std::size_t>(element_of<Types>())] = find_kernel<Types>), ...);
            return all;
        }();
        return by_type[static_cast<std::size_t>(type)](op, set);
    }
};

using all_kernels = kernels_of<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
                               std::uint32_t, std::uint64_t, float16, bfloat16, float, double, std::complex<float>,
                               std::complex<double>, with_rank<std::int32_t>, with_rank<std::int64_t>,
                               with_rank<std::uint32_t>, with_rank<std::uint64_t>, with_rank<float>, with_rank<double>>;

}  // namespace tutti::detail
