// Fused gradient averaging on a GPU. Link `tutti::cuda`, or compile with nvcc.
#pragma once

#include "tutti/core/hide_macros.inc"

#include <bit>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "tutti/algorithm/method.hpp"
#include "tutti/core/operators.hpp"
#include "tutti/cuda/gradient_store.hpp"
#include "tutti/cuda/span.hpp"

namespace tutti {

/// For `gradient_bucket::average`. The result is the sum over ranks of `weight * gradient`, divided by `total_weight`
/// and by the loss scale.
struct bucket_options {
    float weight = 1;        ///< this rank's, such as its number of samples; with 0 even its NaNs count for nothing
    float total_weight = 0;  ///< of all ranks; leave it at 0 if each has weight 1
    float loss_scale = 1;
    const float* device_loss_scale = nullptr;  ///< a further factor, read on the GPU: a graph's replay sees it change
};

/// Carries float tensors on one GPU through one all-reduce, as `Wire`. Every rank lists tensors of the same sizes in
/// the same order, and they must stay where they are.
///
/// The calls only enqueue, can be captured in a graph, and leave the current device as it was. A bucket's calls must
/// run one after another, as they do on one stream. Destroying a bucket waits for the GPU.
template <class Wire>
class gradient_bucket {
    using wire = detail::device_element_t<Wire>;
    static_assert(std::same_as<wire, float> || detail::half_float<wire>,
                  "tutti: gradients travel as float, bfloat16 or float16, or as __nv_bfloat16 or __half");

public:
    /// `device` is as CUDA numbers it. Throws if a tensor is elsewhere, or if two overlap.
    gradient_bucket(int device, std::span<const device_span<float>> tensors)
        : store_(device, detail::element_of<wire>(), tensors) {}

    gradient_bucket(int device, std::initializer_list<device_span<float>> tensors)
        : gradient_bucket(device, std::span(tensors.begin(), tensors.size())) {}

    /// Replaces each tensor by its mean over the ranks of `gpu`: `pack`, one all-reduce and `unpack`, which over peer
    /// memory are one launch.
    template <class Algorithm = automatic, class Communicator>
    void average(Communicator& gpu, stream_handle stream, const bucket_options& settings = {}) {
        const detail::mean_factors factors =
            detail::weigh_gradients(detail::element_of<wire>(), settings.weight, settings.total_weight, gpu.size());
        const float divisor = factors.divisor * settings.loss_scale;
        store_.check_divisors(divisor, settings.device_loss_scale);
        if (settings.total_weight != 0 || settings.loss_scale != 1 || settings.device_loss_scale != nullptr) {
            gpu.extend_label(detail::concat(
                "total_weight or loss_scale: ", std::bit_cast<std::uint32_t>(settings.total_weight), " ",
                std::bit_cast<std::uint32_t>(settings.loss_scale), settings.device_loss_scale != nullptr ? "+" : ""));
        }
        float* const loss_scale = settings.device_loss_scale != nullptr ? store_.agreed_loss_scale() : nullptr;
        if (loss_scale != nullptr) gpu.compare_loss_scale(settings.device_loss_scale, loss_scale, stream);
        if (factors.by_largest) gpu.all_reduce(store_.offer_weight(factors.weight, stream), max, stream);
        gpu.template average<Algorithm>(
            data(), store_.averaging(factors.weight, divisor, loss_scale, factors.by_largest), stream);
    }

    /// One launch: `data()` becomes the tensors times `weight`.
    void pack(stream_handle stream, float weight = 1) { store_.pack(weight, stream); }

    /// The tensors in order, each padded with zeros to a multiple of 16 bytes.
    [[nodiscard]] device_span<Wire> data() const {
        return {reinterpret_cast<Wire*>(store_.bucket()), store_.bytes() / sizeof(wire)};
    }

    /// One launch: the tensors become `data()` divided by both numbers, and `summary()` describes them.
    void unpack(stream_handle stream, float divisor = 1, const float* device_loss_scale = nullptr) {
        store_.check_divisors(divisor, device_loss_scale);
        store_.unpack(divisor, device_loss_scale, stream);
    }

    /// In device memory, for the user's own kernels. The same on every rank, and in every run.
    [[nodiscard]] const gradient_summary* summary() const { return store_.summary(); }

    /// One launch: scales the tensors down to `max_norm` if the summary's norm is more, and finite; 0 sets no limit.
    /// The summary stays as it was, so clip once for each `unpack`.
    void clip(float max_norm, stream_handle stream) { store_.clip(max_norm, stream); }

private:
    detail::gradient_store store_;
};

}  // namespace tutti

#include "tutti/core/restore_macros.inc"
