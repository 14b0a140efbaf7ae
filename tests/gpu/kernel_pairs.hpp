// Each GPU kernel with the CPU kernel that it must agree with.
#pragma once

#include <complex>
#include <cstdint>
#include <cstring>
#include <functional>
#include <random>

#include "gpu/compare_kernels.hpp"

namespace test::gpu {

namespace detail = tutti::detail;
using detail::element;

template <class T>
void fill_as(std::byte* to, std::mt19937_64& random, bool any_bits) {
    const T value = random_element<T>(random, any_bits);
    std::memcpy(to, &value, sizeof value);
}

/// Without `any_bits`, bytes often tie, so that the lower ones decide an order.
template <std::size_t Size>
void fill_bytes(std::byte* to, std::mt19937_64& random, bool any_bits) {
    for (std::size_t i = 0; i < Size; ++i) to[i] = static_cast<std::byte>(any_bits ? random() : random() % 2 * 0xff);
}

inline detail::device_kernel reducer_for(element type, operation op) {
    return detail::linked_gpu_libraries().kernels.reducer(type, op);
}

template <class T, operation Op>
kernel_pair builtin_pair() {
    constexpr element type = detail::element_of<T>();
    kernel_pair pair{concat(detail::name_of(type), " ", name_of(Op)),
                     reducer_for(type, Op),
                     nullptr,
                     sizeof(T),
                     alignof(T),
                     fill_as<T>};
    // Where it can, this spares the compiler the vector kernels.
    if constexpr (std::same_as<T, bool> || detail::complex_float<T>) {
        pair.on_cpu = detail::builtin_kernel<T, Op>(instruction_set::portable);
    } else {
        pair.on_cpu = detail::portable::reduce<T, Op>;
    }
    if constexpr (!std::integral<T>) {
        using real = std::conditional_t<detail::half_float<T>, T, decltype(std::real(detail::accumulator_t<T>{}))>;
        pair.part = sizeof(real);
        pair.is_nan = [](const std::byte* at) { return std::isnan(+detail::portable::load<real>(at)); };
    }
    return pair;
}

/// Standard C++ does not count these as integers, and so has no CPU kernel for them.
template <class T>
struct wide_integer_operator {
    operation op;

    T operator()(T a, T b) const {
        switch (op) {
            case operation::min: return std::min(a, b);
            case operation::max: return std::max(a, b);
            case operation::bit_and: return a & b;
            case operation::bit_or: return a | b;
            case operation::bit_xor: return a ^ b;
            case operation::prod: return static_cast<T>(static_cast<__uint128_t>(a) * static_cast<__uint128_t>(b));
            default: return static_cast<T>(static_cast<__uint128_t>(a) + static_cast<__uint128_t>(b));
        }
    }
};

template <class T, class Function>
kernel_pair pair_with(Function& function, const std::string& name, detail::device_kernel kernel) {
    return {name,      kernel,     detail::portable::reduce_with<T, Function>,
            sizeof(T), alignof(T), fill_bytes<sizeof(T)>,
            1,         nullptr,    &function};
}

/// For every built-in type and operator.
inline void for_each_pair(const std::function<void(const kernel_pair&)>& visit) {
    for_each_kernel([&]<class T, operation Op>() { visit(builtin_pair<T, Op>()); });
    using enum operation;
    for (const operation op : {sum, prod, min, max, bit_and, bit_or, bit_xor}) {
        wide_integer_operator<__int128_t> with_sign{op};
        wide_integer_operator<__uint128_t> without{op};
        visit(pair_with<__int128_t>(with_sign, concat("int128 ", name_of(op)), reducer_for(element::int128, op)));
        visit(pair_with<__uint128_t>(without, concat("uint128 ", name_of(op)), reducer_for(element::uint128, op)));
    }
}

}  // namespace test::gpu
