// A gradient bucket with its wire type erased: the memory, the table of pieces and the launches.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tutti/cuda/device.hpp"
#include "tutti/cuda/span.hpp"
#include "tutti/reduce/scalar.hpp"

namespace tutti::detail {

/// By its bits, which -ffast-math cannot assume away.
inline bool finite_and_not_negative(float value) {
    return value == 0 || std::bit_cast<std::uint32_t>(value) < 0x7f800000;
}

class gradient_store {
public:
    [[gnu::cold]] gradient_store(int ordinal, element wire, std::span<const device_span<float>> tensors)
        : gradient_store(checked(device(ordinal), tensors), wire, cut(wire, tensors)) {}

    [[nodiscard]] std::byte* bucket() const { return job_.bucket; }
    [[nodiscard]] std::size_t bytes() const { return bytes_; }
    [[nodiscard]] const gradient_summary* summary() const { return job_.summary; }

    void pack(float weight, stream_handle stream) const {
        if (!finite_and_not_negative(weight)) fail("the weight of gradients must be finite, and 0 or more");
        const device::scope current(gpu_);
        gpu_.check(gpu_.kernels().pack(job_, weight, stream), "pack gradients");
    }

    void check_divisors(float divisor, const float* loss_scale) const {
        if (!finite_and_not_negative(divisor) || divisor == 0)
            fail("gradients can be divided only by a number, or a loss scale, that is finite and more than 0");
        if (loss_scale == nullptr) return;
        if (const std::string objection = gpu_.objection_to(loss_scale); !objection.empty())
            fail("the loss scale is ", objection);
    }

    void unpack(float divisor, const float* loss_scale, stream_handle stream) const {
        const device::scope current(gpu_);
        gpu_.check(gpu_.kernels().unpack(job_, divisor, loss_scale, stream), "unpack gradients");
    }

    void clip(float max_norm, stream_handle stream) const {
        constexpr std::uint32_t infinity = 0x7f800000;
        if (std::bit_cast<std::uint32_t>(max_norm) > infinity) fail("the norm to clip gradients to must be 0 or more");
        const device::scope current(gpu_);
        gpu_.check(gpu_.kernels().clip(job_, max_norm, stream), "clip gradients");
    }

private:
    struct layout {
        std::vector<gradient_piece> pieces;
        std::size_t bytes = 0;
    };

    /// The start of `books_`. The pieces follow.
    struct tallies {
        gradient_summary summary;
        simt::block_sums sums;
    };

    [[gnu::cold]] gradient_store(const device& gpu, element wire, const layout& plan)
        : gpu_(gpu),
          bytes_(plan.bytes),
          bucket_(gpu, std::max<std::size_t>(plan.bytes, 1)),
          books_(gpu, sizeof(tallies) + (plan.pieces.size() * sizeof(gradient_piece))) {
        auto* books = books_.as<std::byte>();
        job_ = {wire,
                bucket_.as<std::byte>(),
                reinterpret_cast<const gradient_piece*>(books + sizeof(tallies)),
                plan.pieces.size(),
                reinterpret_cast<gradient_summary*>(books + offsetof(tallies, summary)),
                reinterpret_cast<simt::block_sums*>(books + offsetof(tallies, sums))};

        const auto pieces = std::as_bytes(std::span(plan.pieces));
        std::vector<std::byte> image(sizeof(tallies) + pieces.size());
        std::copy(pieces.begin(), pieces.end(), image.begin() + sizeof(tallies));
        prepare(image);
    }

    /// Waits, so that the first launch may be on any stream, and captured.
    [[gnu::cold]] void prepare(std::span<const std::byte> books) const {
        const device_stream stream(gpu_);
        const device::scope current(gpu_);
        const beside_capture allowed(gpu_.cuda());
        gpu_.check(gpu_.kernels().load(), "load tutti's kernels");
        gpu_.check(gpu_.cuda().copy(books_.get(), books.data(), books.size(), stream.get()), "take a table of tensors");
        while (!gpu_.finished(gpu_.cuda().query_stream(stream.get()))) std::this_thread::yield();
    }

    [[gnu::cold]] static device checked(const device& gpu, std::span<const device_span<float>> tensors) {
        std::vector<std::pair<std::uintptr_t, std::size_t>> by_address;
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            if (tensors[i].empty()) continue;
            if (const std::string objection = gpu.objection_to(tensors[i].data()); !objection.empty())
                fail("tensor ", i, " of a gradient bucket is ", objection);
            by_address.emplace_back(reinterpret_cast<std::uintptr_t>(tensors[i].data()), i);
        }
        std::sort(by_address.begin(), by_address.end());
        for (std::size_t i = 1; i < by_address.size(); ++i) {
            const auto [address, index] = by_address[i - 1];
            if (address + tensors[index].size_bytes() > by_address[i].first) {
                fail("tensors ", index, " and ", by_address[i].second,
                     " of a gradient bucket overlap\nList a gradient that layers share only once.");
            }
        }
        return gpu;
    }

    /// Only the tensors' sizes shape the bucket, so it is alike on all ranks.
    [[gnu::cold]] static layout cut(element wire, std::span<const device_span<float>> tensors) {
        layout plan;
        for (const device_span<float>& tensor : tensors) {
            for (std::size_t done = 0; done < tensor.size(); done += gradient_piece::most_values) {
                const std::size_t count = std::min(gradient_piece::most_values, tensor.size() - done);
                plan.pieces.push_back({tensor.data() + done, count, plan.bytes});
                plan.bytes += simt::pieces_of(count * size_of(wire), simt::packet_bytes) * simt::packet_bytes;
            }
        }
        return plan;
    }

    device gpu_;
    std::size_t bytes_;
    device_memory bucket_;
    device_memory books_;
    gradient_job job_;
};

/// What to multiply by before the all-reduce, and divide by after it.
struct mean_factors {
    float weight;
    float divisor;
};

/// float16 has no range to spare below, so it travels at full size and is averaged. The wider types are scaled by a
/// power of two, which is exact and keeps their sum finite; NCCL's own mean would bias bfloat16 by up to 0.4 %.
inline mean_factors weigh_gradients(element wire, float weight, float total_weight, int ranks) {
    if (!finite_and_not_negative(total_weight) || !finite_and_not_negative(weight))
        fail("the weight of gradients must be finite, and 0 or more");
    if (total_weight == 0 && weight != 1) fail("a `weight` other than 1 needs `total_weight`, its sum over all ranks");
    const double total = total_weight == 0 ? ranks : static_cast<double>(total_weight);
    if (weight > total) fail("`weight` is more than `total_weight`, which must be its sum over all ranks");
    if (wire == element::float16) return {static_cast<float>(divide(pin(double{weight} * ranks), total)), 1};
    int exponent = 0;
    if (std::frexp(total, &exponent) == 0.5) --exponent;
    return {std::ldexp(weight, -exponent), static_cast<float>(std::ldexp(total, -exponent))};
}

}  // namespace tutti::detail
