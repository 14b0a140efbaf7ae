// Seeded inputs for every kernel, made without floating-point arithmetic so that no compiler flag changes them.
#pragma once

#include <cstdint>
#include <cstring>
#include <random>
#include <span>
#include <tutti/reduce/convert.hpp>
#include <tutti/reduce/kernels.hpp>
#include <vector>

namespace test {

using tutti::detail::instruction_set;
using tutti::detail::operation;

/// Mostly of one order of magnitude, so that the order of additions shows; now and then a special value.
template <class T>
T random_element(std::mt19937_64& random, bool any_bits) {
    if constexpr (tutti::detail::complex_float<T>) {
        const auto real = random_element<typename T::value_type>(random, any_bits);
        return {real, random_element<typename T::value_type>(random, any_bits)};
    } else if constexpr (tutti::detail::ranked<T>) {
        using value = decltype(T::value);
        const bool ties = random() % 2 == 0;
        return {ties ? static_cast<value>(random() % 2) : random_element<value>(random, any_bits),
                random_element<int>(random, any_bits)};
    } else {
        std::uint64_t bits = random();
        if constexpr (std::is_same_v<T, bool>) bits &= 1;
        if constexpr (tutti::detail::real_float<T>) {
            constexpr int fraction = std::numeric_limits<T>::digits - 1;
            constexpr std::uint64_t sign = std::uint64_t{1} << ((8 * sizeof(T)) - 1);
            constexpr std::uint64_t infinity = (sign - 1) >> fraction << fraction;
            constexpr std::uint64_t one = infinity >> 1 & infinity;
            const std::uint64_t kind = random() % 64;
            const std::uint64_t ordinary =
                one - (std::uint64_t{3} << fraction) + (bits & ((std::uint64_t{8} << fraction) - 1));
            const std::array<std::uint64_t, 3> special{0, infinity, infinity | bits | 1};
            const std::uint64_t magnitude = kind < special.size() ? special[kind] : ordinary;
            if (!any_bits) bits = (bits & sign) | (magnitude & (sign - 1));
        }
        return tutti::detail::portable::load<T>(reinterpret_cast<const std::byte*>(&bits));
    }
}

/// The results of a kernel on many shapes: 2 to 9 sources, any length and alignment, in place and not.
template <class T>
std::vector<std::byte> results_of(tutti::detail::reduce_kernel kernel, bool any_bits) {
    std::mt19937_64 random(sizeof(T));
    std::vector<std::byte> results;
    for (int round = 0; round < 40; ++round) {
        const std::size_t bytes = random() % 600 * sizeof(T);
        std::vector<std::vector<std::byte>> buffers(3 + (random() % 8));
        std::vector<std::byte*> starts;
        for (std::vector<std::byte>& buffer : buffers) {
            const std::size_t offset = random() % 64;
            buffer.resize(offset + bytes);
            starts.push_back(buffer.data() + offset);
            for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
                const T value = random_element<T>(random, any_bits);
                std::memcpy(starts.back() + at, &value, sizeof value);
            }
        }
        const std::vector<const std::byte*> sources(starts.begin() + 1, starts.end());
        const std::vector<double> scales{0.25, 1, 3, 0.125, 1, 2, 1, 0.5, 7};
        std::byte* target = starts[random() % 3];
        kernel({target, sources, bytes, scales.data(), round % 2 == 0 ? 1 : 0.75});
        results.insert(results.end(), target, target + bytes);
    }
    return results;
}

/// The bits of values that are packed as `Wire`, of what is unpacked again, and of the sum of its squares.
template <class Wire, class Tensor = float>
std::vector<std::byte> round_trips_of(instruction_set set, bool any_bits) {
    std::mt19937_64 random(sizeof(Wire));
    std::vector<std::byte> results;
    for (int round = 0; round < 40; ++round) {
        std::vector<Tensor> values(random() % 200);
        for (Tensor& value : values) {
            // One special value hides the order of additions, so most rounds have none.
            do {
                value = random_element<Tensor>(random, any_bits);
            } while (round % 4 != 0 && !tutti::detail::is_finite<tutti::detail::accumulator_t<Tensor>>(value));
        }
        std::vector<std::byte> wire(1 + (values.size() * sizeof(Wire)));
        tutti::detail::pack_values<Wire>(set, wire.data() + 1, values.data(), values.size(), 0.3F);
        const double squares =
            tutti::detail::unpack_values<Wire>(set, values.data(), wire.data() + 1, values.size(), 0.7F);
        for (const auto bytes : {std::as_bytes(std::span(wire)), std::as_bytes(std::span(values)),
                                 std::as_bytes(std::span<const double>(&squares, 1))})
            results.insert(results.end(), bytes.begin(), bytes.end());
    }
    return results;
}

template <class T, class Visit, operation... Op>
void for_operators(Visit visit) {
    (visit.template operator()<T, Op>(), ...);
}

template <class Visit>
void for_each_kernel(Visit visit) {
    using enum operation;
    const auto integers = [&]<class... T>() {
        (for_operators<T, Visit, sum, prod, min, max, bit_and, bit_or, bit_xor>(visit), ...);
    };
    const auto reals = [&]<class... T>() { (for_operators<T, Visit, sum, prod, min, max, avg>(visit), ...); };
    integers.template operator()<bool, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t,
                                 std::uint32_t, std::int64_t, std::uint64_t>();
    reals.template operator()<tutti::float16, tutti::bfloat16, float, double>();
    for_operators<std::complex<float>, Visit, sum, prod, avg>(visit);
    for_operators<std::complex<double>, Visit, sum, prod, avg>(visit);
}

/// Also the vector kernels that a GPU has no match for.
template <class Visit>
void for_each_host_kernel(Visit visit) {
    using enum operation;
    for_each_kernel(visit);
    const auto with_ranks = [&]<class... T>() { (for_operators<tutti::with_rank<T>, Visit, min, max>(visit), ...); };
    with_ranks.template operator()<std::int32_t, std::uint32_t, float>();
}

inline std::vector<instruction_set> instruction_sets_here() {
    using enum instruction_set;
    std::vector<instruction_set> found{portable, neon, avx2, avx512};
    std::erase_if(found, [](instruction_set set) { return !tutti::detail::supported(set); });
    return found;
}

}  // namespace test
