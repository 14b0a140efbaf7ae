// What the gradient kernels need in device memory beside the data: which piece goes where, and space for the sums.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <thread>
#include <vector>

#include "tutti/cuda/device.hpp"
#include "tutti/cuda/typed_span.hpp"

namespace tutti::detail {

/// Adds the pieces of a tensor that lies in a bucket from byte `start` on.
inline void cut_into_pieces(std::vector<gradient_piece>& pieces, typed_span tensor, std::size_t start, element wire) {
    for (std::size_t done = 0; done < tensor.count; done += gradient_piece::most_values) {
        const typed_span piece = tensor.subspan(done, std::min(gradient_piece::most_values, tensor.count - done));
        pieces.push_back({piece.data, piece.count, start + (done * size_of(wire))});
    }
}

class piece_table {
public:
    /// Waits until the table and the kernels are on the GPU, so that the first launch may be on any stream, and
    /// captured.
    piece_table(const device& gpu, std::span<const gradient_piece> pieces)
        : count_(pieces.size()), memory_(gpu, sizeof(totals) + pieces.size_bytes()) {
        std::vector<std::byte> image(sizeof(totals) + pieces.size_bytes());
        const gradient_summary of_nothing{};
        std::memcpy(&image[offsetof(totals, summary)], &of_nothing, sizeof of_nothing);
        const float unit = 1;
        std::memcpy(&image[offsetof(totals, one)], &unit, sizeof unit);
        std::copy_n(std::as_bytes(pieces).begin(), pieces.size_bytes(), image.begin() + sizeof(totals));

        const device_stream stream(gpu);
        const device::scope current(gpu);
        const beside_capture allowed(gpu.cuda());
        gpu.check(gpu.kernels().load(), "load tutti's kernels");
        gpu.check(gpu.cuda().copy(memory_.get(), image.data(), image.size(), stream.get()), "take a table of tensors");
        while (!gpu.finished(gpu.cuda().query_stream(stream.get()))) std::this_thread::yield();
    }

    /// Over all the pieces.
    [[nodiscard]] gradient_job job(element wire, std::byte* bucket) const {
        auto* first = memory_.as<std::byte>();
        return {wire,
                bucket,
                reinterpret_cast<const gradient_piece*>(first + sizeof(totals)),
                count_,
                reinterpret_cast<gradient_summary*>(first + offsetof(totals, summary)),
                reinterpret_cast<simt::block_sums*>(first + offsetof(totals, sums))};
    }

    // Floats.
    [[nodiscard]] const std::byte* one() const { return memory_.as<std::byte>() + offsetof(totals, one); }
    [[nodiscard]] std::byte* largest_weight() const {
        return memory_.as<std::byte>() + offsetof(totals, largest_weight);
    }

    [[nodiscard]] float* loss_scale() const {
        return reinterpret_cast<float*>(memory_.as<std::byte>() + offsetof(totals, loss_scale));
    }

private:
    /// The pieces follow.
    struct totals {
        gradient_summary summary;
        simt::block_sums sums;
        float one;
        float largest_weight;
        float loss_scale;  ///< as the ranks have agreed on it
    };

    std::size_t count_;
    device_memory memory_;
};

}  // namespace tutti::detail
