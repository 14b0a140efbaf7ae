// Kernels that take one element at a time: the reference for the vector kernels, and what finishes their tails.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <span>
#include <type_traits>

#include "tutti/reduce/job.hpp"
#include "tutti/reduce/scalar.hpp"

namespace tutti::detail::portable {

/// Needs neither alignment nor a default constructor.
template <class T>
T load(const std::byte* from) {
    std::array<std::byte, sizeof(T)> bytes;
    std::memcpy(bytes.data(), from, sizeof(T));
    return std::bit_cast<T>(bytes);
}

template <class T, operation Op>
accumulator_t<T> operand(const reduce_job& job, std::size_t source, std::size_t at) {
    const auto value = static_cast<accumulator_t<T>>(load<T>(job.sources[source] + at));
    if constexpr (Op == operation::avg) {
        return pin(value * static_cast<accumulator_t<T>>(job.scales[source]));
    } else {
        return value;
    }
}

template <class T, operation Op>
void reduce_from(const reduce_job& job, std::size_t start) {
    for (std::size_t at = start; at < job.bytes; at += sizeof(T)) {
        accumulator_t<T> total = operand<T, Op>(job, 0, at);
        for (std::size_t source = 1; source < job.sources.size(); ++source) {
            total = combine<Op>(total, operand<T, Op>(job, source, at));
        }
        if constexpr (Op == operation::avg) total = divide(total, static_cast<accumulator_t<T>>(job.divisor));
        const T result = canonical(total);
        std::memcpy(job.target + at, &result, sizeof(T));
    }
}

template <class T, operation Op>
    requires(!ranked<T>)
void reduce(const reduce_job& job) {
    reduce_from<T, Op>(job, 0);
}

template <std::integral T>
auto in_order_unsigned(T value) {
    using bits = std::make_unsigned_t<T>;
    return static_cast<bits>(value) - static_cast<bits>(std::numeric_limits<T>::min());
}

/// An integer that is least for the value that `min` or `max` takes. For both, that is a NaN.
template <operation Op, class T>
auto selection_key(T value) {
    if constexpr (std::integral<T>) {
        return Op == operation::min ? value : static_cast<T>(~value);
    } else {
        const auto key = Op == operation::min ? order_key(value) : ~order_key(value);
        return is_nan(value) ? std::numeric_limits<decltype(key)>::min() : key;
    }
}

/// `min` or `max` of a `with_rank`. The element that wins is copied whole, so that even its padding is the same on
/// every rank. `job` is copied, which tells the compiler that no store changes it.
template <class T, operation Op>
void select_from(const reduce_job& given, std::size_t start) {
    __extension__ using both = std::conditional_t < sizeof(T) == 8, std::uint64_t, unsigned __int128 > ;
    const auto order_of = [](const std::byte* element) {
        const T each = load<T>(element);
        return (both{in_order_unsigned(selection_key<Op>(each.value))} << 32) | in_order_unsigned(each.rank);
    };
    const reduce_job job = given;
    for (std::size_t at = start; at < job.bytes; at += sizeof(T)) {
        const std::byte* best = job.sources[0] + at;
        both least = order_of(best);
        for (const std::byte* source : job.sources.subspan(1)) {
            const both next = order_of(source + at);
            best = next < least ? source + at : best;
            least = std::min(least, next);
        }
        const auto winner = load<std::array<std::byte, sizeof(T)>>(best);
        std::memcpy(job.target + at, &winner, sizeof winner);
    }
}

template <ranked T, operation Op>
void reduce(const reduce_job& job) {
    select_from<T, Op>(job, 0);
}

/// Folds with the user's own function, which `job.function` points to.
template <class T, class Function>
void reduce_with(const reduce_job& job) {
    Function& function = *static_cast<Function*>(job.function);
    for (std::size_t at = 0; at < job.bytes; at += sizeof(T)) {
        // Bytes, because a trivially copyable type need not be assignable.
        auto total = load<std::array<std::byte, sizeof(T)>>(job.sources[0] + at);
        for (const std::byte* source : job.sources.subspan(1)) {
            const T left = load<T>(total.data());
            const T right = load<T>(source + at);
            const auto result = static_cast<T>(std::invoke(function, left, right));
            std::memcpy(total.data(), std::addressof(result), sizeof(T));
        }
        std::memcpy(job.target + at, total.data(), sizeof(T));
    }
}

/// The same for an `array_operator`. Data takes a detour through the stack where it is not aligned as any type of its
/// size may be, or where the target is still to be read.
template <class T, class Operator>
void reduce_arrays(const reduce_job& job) {
    constexpr std::size_t most_alignment = std::max<std::size_t>(alignof(T), 64);
    const std::size_t unit = job.element_bytes;
    const std::size_t alignment = sizeof(T) == unit ? alignof(T) : std::min(unit & -unit, most_alignment);
    const auto is_aligned = [&](const std::byte* at) {
        return (reinterpret_cast<std::uintptr_t>(at) & (alignment - 1)) == 0;
    };
    const std::span later = job.sources.subspan(1);
    const bool in_target = is_aligned(job.target) && std::find(later.begin(), later.end(), job.target) == later.end();
    alignas(most_alignment) std::array<std::array<std::byte, largest_reduced_element>, 2> spare;
    const std::size_t most = std::max<std::size_t>(spare[0].size() / 4 / unit, 1) * unit;  // stays in the first cache
    for (std::size_t at = 0; at < job.bytes; at += most) {
        const std::size_t bytes = std::min(most, job.bytes - at);
        std::byte* const total = in_target ? job.target + at : spare[0].data();
        if (total != job.sources[0] + at) std::memcpy(total, job.sources[0] + at, bytes);
        for (const std::byte* source : later) {
            const void* const next =
                is_aligned(source) ? source + at : std::memcpy(spare[1].data(), source + at, bytes);
            static_cast<Operator*>(job.function)
                ->function(std::span(reinterpret_cast<T*>(total), bytes / sizeof(T)),
                           std::span(static_cast<const T*>(next), bytes / sizeof(T)));
        }
        if (!in_target) std::memcpy(job.target + at, total, bytes);
    }
}

}  // namespace tutti::detail::portable
