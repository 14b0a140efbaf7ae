// The reduce kernel for a user's own operator, which the user's own file compiles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/cuda/fold.hpp"
#include "tutti/cuda/rules.hpp"

#if defined(__CUDACC__)
#include "tutti/cuda/launcher.cuh"
#endif

namespace tutti::detail {
namespace simt {

template <std::size_t Alignment>
using word_aligned_to =
    std::conditional_t<Alignment == 1, std::uint8_t,
                       std::conditional_t<Alignment == 2, std::uint16_t,
                                          std::conditional_t<Alignment == 4, std::uint32_t, std::uint64_t>>>;

/// The bits of a T, which itself need be neither default constructible nor assignable.
template <class T>
struct alignas(T) words_of {
    using word = word_aligned_to<alignof(T)>;
    row<word, sizeof(T) / sizeof(word)> words;
};

template <class T, class Op>
struct own_rule : as_stored<words_of<T>> {
    Op function;

    // Not host code too: nvcc would then only warn of an operator that the GPU cannot call, and drop the call.
    [[nodiscard]] TUTTI_DEVICE words_of<T> combine(const words_of<T>& a, const words_of<T>& b) const {
        Op callable = function;  // its call operator need not be const
        const T left = same_bits<T>(a);
        const T right = same_bits<T>(b);
        return same_bits<words_of<T>>(static_cast<T>(callable(left, right)));
    }
};

template <class T, class Op>
inline constexpr bool takes_any_bits<own_rule<T, Op>> = false;

}  // namespace simt

/// A `device_kernel` that folds from the left with the `Op` that `job.function` points to.
template <class Launcher, class T, class Op>
int launch_own_operator(const device_job& job, stream_handle stream) {
    return simt::launch_fold<Launcher>(job, simt::own_rule<T, Op>{{}, *static_cast<const Op*>(job.function)}, stream);
}

/// As `kernel_table::load`, for that kernel.
template <class Launcher, class T, class Op>
int load_own_operator() {
    return simt::load_fold<Launcher, simt::own_rule<T, Op>>();
}

}  // namespace tutti::detail
