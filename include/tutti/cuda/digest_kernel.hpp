// The kernel that lets ranks compare a tensor without reading it back.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/cuda/gradient_kernels.hpp"

namespace tutti::detail::simt {

/// A summing body. Each thread's sum wraps at 32 bits, so the total is exact in a double. A change to one value always
/// changes it.
template <class Word>
struct digest_values {
    using share = thread_share<Word>;
    static_assert(std::uint64_t{most_blocks} * block_threads <= std::uint64_t{1} << (53 - 32));

    digest_job job;
    std::size_t count;  ///< of words

    TUTTI_HOST_DEVICE double operator()(thread_place place) const {
        constexpr std::size_t most = gradient_piece::most_values;
        std::uint32_t sum = 0;
        TUTTI_ROLLED for (std::size_t first = place.block * most; first < count; first += place.blocks * most) {
            const std::size_t left = count - first;
            const share mine({job.tensor.data + (first * sizeof(Word)), left < most ? left : most, 0}, place.thread);
            row<typename share::tensor_run, share::runs> values;
            TUTTI_UNROLLED for (std::size_t run = 0; run < share::runs; ++run) values.at[run] = mine.read_tensor(run);
            // No two values of a tensor share a salt, so that an exchange of values shows too.
            auto salt = static_cast<std::uint32_t>(first + (place.thread * share::runs * share::lanes));
            TUTTI_UNROLLED for (const typename share::tensor_run& run : values.at) {
                TUTTI_UNROLLED for (const std::uint32_t bits : run.at) {
                    const std::uint32_t offset = salt++ * 0x9e3779b9;
                    sum += bits == 0 ? 0 : mix_bits(bits + offset);
                }
            }
        }
        return sum;
    }

    [[nodiscard]] TUTTI_HOST_DEVICE block_sums& sums() const { return *job.sums; }
    TUTTI_HOST_DEVICE void finish(double total) const { *job.digest = total; }

    /// MurmurHash3's last step, which is one to one.
    TUTTI_HOST_DEVICE static std::uint32_t mix_bits(std::uint32_t bits) {
        bits = (bits ^ (bits >> 16)) * 0x85ebca6b;
        bits = (bits ^ (bits >> 13)) * 0xc2b2ae35;
        return bits ^ (bits >> 16);
    }
};

}  // namespace tutti::detail::simt
