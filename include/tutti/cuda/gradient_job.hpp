// What the gradient kernels work on. Every pointer leads to device memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/core/element.hpp"
#include "tutti/cuda/geometry.hpp"
#include "tutti/cuda/typed_span.hpp"

namespace tutti {

/// Of gradients as they were unpacked. Only doubles beyond 1e154 can be finite and overflow these.
struct gradient_summary {
    double squared_norm = 0;
    double norm = 0;
    bool finite = true;  ///< if not, some gradient is infinite or NaN, and so is the norm
};

namespace detail {

/// What one block takes at a time: a part of one tensor. With a table of these, no thread searches for its tensor.
struct gradient_piece {
    static constexpr std::size_t most_values = 4096;

    void* values;
    std::size_t count;
    std::size_t start;  ///< in the bucket, in bytes, and a multiple of 16
};

struct gradient_job {
    element wire = element::float32;  ///< or float16, or bfloat16; doubles stay doubles whatever it is
    std::byte* bucket = nullptr;
    const gradient_piece* pieces = nullptr;
    std::size_t piece_count = 0;
    gradient_summary* summary = nullptr;
    simt::block_sums* sums = nullptr;
    bool continues = false;  ///< unpacking adds to the summary's `squared_norm`, and does not start from 0
    const float* largest_weight = nullptr;  ///< if given, packing divides by it, and unpacking multiplies
    element tensor = element::float32;      ///< the type of all the pieces
};

/// What goes before and after the all-reduce of a bucket of float tensors.
struct averaging_job {
    gradient_job tensors;
    float weight = 1;
    float divisor = 1;
    const float* loss_scale = nullptr;
    std::uint32_t layout = 0;  ///< a digest of the tensors' lengths
};

/// Returns `visit(Tensor{}, Wire{})`.
template <class Visit>
auto with_types(element tensor, element wire, Visit visit) {
    const auto with_type = [](element type, auto next) {
        if (type == element::float16) return next(float16{});
        return type == element::bfloat16 ? next(bfloat16{}) : next(float{});
    };
    if (tensor == element::float64) return visit(double{}, double{});
    return with_type(tensor,
                     [&](auto value) { return with_type(wire, [&](auto sent) { return visit(value, sent); }); });
}

/// Points the pieces of one tensor at the place where it lies now.
struct relocation_job {
    gradient_piece* pieces = nullptr;
    std::size_t piece_count = 0;
    std::byte* values = nullptr;
    std::size_t value_bytes = 0;
};

struct comparison_job {
    const std::uint32_t* values = nullptr;  ///< the bits of each rank's float
    int ranks = 0;
    float* agreed = nullptr;                  ///< becomes that float if they are all the same, and else NaN
    std::uint32_t* differing_rank = nullptr;  ///< written only in the latter case
};

/// The digest is a whole number, which a double holds exactly.
struct digest_job {
    typed_span tensor;
    double* digest = nullptr;
    simt::block_sums* sums = nullptr;
};

}  // namespace detail
}  // namespace tutti
