// A gradient bucket with its wire type erased: the memory, the table of pieces and the launches.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tutti/cuda/device.hpp"
#include "tutti/cuda/piece_table.hpp"
#include "tutti/cuda/span.hpp"
#include "tutti/cuda/tensor_checks.hpp"
#include "tutti/reduce/scalar.hpp"

namespace tutti::detail {

class gradient_store {
public:
    gradient_store(int ordinal, element wire, std::span<const device_span<float>> tensors)
        : gradient_store(checked(device(ordinal), tensors), wire, cut(wire, tensors)) {}

    [[nodiscard]] std::byte* bucket() const { return job_.bucket; }
    [[nodiscard]] std::size_t bytes() const { return bytes_; }
    [[nodiscard]] const gradient_summary* summary() const { return job_.summary; }

    [[nodiscard]] float* agreed_loss_scale() const { return table_.loss_scale(); }

    /// Leaves the bits of `weight` in device memory, for the ranks to take their maximum.
    [[nodiscard]] device_span<std::uint32_t> offer_weight(float weight, stream_handle stream) const {
        const double scale = std::abs(weight);
        const device_job times_one{.target = table_.largest_weight(),
                                   .strided = table_.one(),
                                   .sources = 1,
                                   .bytes = sizeof weight,
                                   .scales = {&scale, 1}};
        const device::scope current(gpu_);
        gpu_.check(gpu_.kernels().reducer(element::float32, operation::avg)(times_one, stream), "pack gradients");
        return {reinterpret_cast<std::uint32_t*>(table_.largest_weight()), 1};
    }

    /// `by_largest` takes the weight relative to that maximum.
    [[nodiscard]] averaging_job averaging(float weight, float divisor, const float* loss_scale, bool by_largest) const {
        averaging_job made{job_, weight, divisor, loss_scale, layout_digest_};
        if (by_largest) made.tensors.largest_weight = reinterpret_cast<const float*>(table_.largest_weight());
        return made;
    }

    void pack(float weight, stream_handle stream) const {
        if (!finite_and_not_negative(weight)) fail("the weight of gradients must be finite, and 0 or more");
        const device::scope current(gpu_);
        gpu_.check(gpu_.kernels().pack(job_, weight, stream), "pack gradients");
    }

    void check_divisors(float divisor, const float* loss_scale) const {
        if (!finite_and_not_negative(divisor) || divisor == 0)
            fail("gradients can be divided only by a number, or a loss scale, that is finite and more than 0");
        if (loss_scale == nullptr) return;
        if (const std::string problem = gpu_.why_unusable(loss_scale); !problem.empty())
            fail("the loss scale is ", problem);
    }

    void unpack(float divisor, const float* loss_scale, stream_handle stream) const {
        const device::scope current(gpu_);
        gpu_.check(gpu_.kernels().unpack(job_, divisor, loss_scale, stream), "unpack gradients");
    }

    void clip(float max_norm, stream_handle stream) const {
        if (!not_negative(max_norm)) fail("the norm to clip gradients to must be 0 or more");
        if (max_norm == 0) return;
        const device::scope current(gpu_);
        gpu_.check(gpu_.kernels().clip(job_, max_norm, stream), "clip gradients");
    }

private:
    struct layout {
        std::vector<gradient_piece> pieces;
        std::size_t bytes = 0;
        std::string lengths;
    };

    gradient_store(const device& gpu, element wire, const layout& plan)
        : gpu_(gpu),
          bytes_(plan.bytes),
          layout_digest_(short_digest(plan.lengths)),
          bucket_(gpu, std::max<std::size_t>(plan.bytes, 1)),
          table_(gpu, plan.pieces),
          job_(table_.job(wire, bucket_.as<std::byte>())) {}

    static typed_span erased(device_span<float> tensor) {
        return {reinterpret_cast<std::byte*>(tensor.data()), tensor.size()};
    }

    static device checked(const device& gpu, std::span<const device_span<float>> tensors) {
        tensor_spans places;
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            places.push_back(erased(tensors[i]));
            if (tensors[i].empty()) continue;
            if (const std::string problem = gpu.why_unusable(tensors[i].data()); !problem.empty())
                fail("tensor ", i, " of a gradient bucket is ", problem);
        }
        if (const auto both = first_overlap(places)) {
            fail("tensors ", both->first, " and ", both->second,
                 " of a gradient bucket overlap\nList a gradient that layers share only once.");
        }
        return gpu;
    }

    /// Only the tensors' sizes shape the bucket, so it is alike on all ranks.
    static layout cut(element wire, std::span<const device_span<float>> tensors) {
        layout plan;
        for (const device_span<float>& tensor : tensors) {
            cut_into_pieces(plan.pieces, erased(tensor), plan.bytes, wire);
            plan.lengths += concat(tensor.size(), " ");
            plan.bytes += simt::pieces_of(tensor.size() * size_of(wire), simt::packet_bytes) * simt::packet_bytes;
        }
        return plan;
    }

    device gpu_;
    std::size_t bytes_;
    std::uint32_t layout_digest_;
    device_memory bucket_;
    piece_table table_;
    gradient_job job_;
};

/// What to multiply by before the all-reduce, and divide by after it.
struct mean_factors {
    float weight;
    float divisor;
    bool by_largest = false;  ///< the weight is taken relative to the largest of any rank
};

/// float16 has no range to spare below or above, so the heaviest rank packs it at full size, and the mean is left to
/// the all-reduce. The wider types are scaled by a power of two, which is exact and keeps their sum finite.
inline mean_factors weigh_gradients(element wire, float weight, float total_weight, int ranks) {
    if (!finite_and_not_negative(total_weight) || !finite_and_not_negative(weight))
        fail("the weight of gradients must be finite, and 0 or more");
    if (total_weight == 0 && weight != 1) fail("a `weight` other than 1 needs `total_weight`, its sum over all ranks");
    const double total = total_weight == 0 ? ranks : static_cast<double>(total_weight);
    if (weight > total) fail("`weight` is more than `total_weight`, which must be its sum over all ranks");
    if (wire == element::float16) return {weight, static_cast<float>(divide(total, double(ranks))), total_weight != 0};
    int exponent = 0;
    if (std::frexp(total, &exponent) == 0.5) --exponent;
    return {std::ldexp(weight, -exponent), static_cast<float>(std::ldexp(total, -exponent))};
}

}  // namespace tutti::detail
