// Kernels that take one element at a time: the reference for the vector kernels, and what finishes their tails.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <functional>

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
void reduce(const reduce_job& job) {
    reduce_from<T, Op>(job, 0);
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

}  // namespace tutti::detail::portable
