// What the user tells the training layer, and what it answers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tutti/cuda/gradient_job.hpp"

namespace tutti {

/// What gradients travel as. Doubles always travel as doubles.
enum class wire_format : std::uint8_t { float32, bfloat16, float16 };

/// What happens when a rank has no samples left.
enum class out_of_data : std::uint8_t {
    keep_answering,  ///< it takes part with no weight, until no rank has any
    end_epoch,       ///< the epoch ends for all
};

/// For a `gradient_averager`, and the same on every rank.
struct gradient_options {
    wire_format wire = wire_format::float32;
    bool only_between_hosts = false;  ///< each host adds up in float32, and `wire` applies to the network alone
    bool sharded = false;             ///< each rank gets only its `shard` of the mean
    bool summed = false;              ///< a tensor holds the sum over its rank's samples, and not their mean
    out_of_data when_out = out_of_data::keep_answering;
    std::size_t bucket_bytes = std::size_t{8} << 20;  ///< at 4 for a 16-bit value; a larger tensor goes by itself
};

/// For `finish_step`, and the same on every rank.
struct step_options {
    float max_norm = 0;                        ///< a larger, finite mean is scaled down to this norm; 0 for no limit
    float loss_scale = 1;                      ///< the mean is divided by it first
    const float* device_loss_scale = nullptr;  ///< a further divisor, read on the GPU
};

/// What `finish_step` returns, with the same bits on every rank.
struct step_result {
    std::uint64_t samples = 0;        ///< of all ranks
    std::vector<std::size_t> unused;  ///< the tensors that no rank marked, ascending; they are as they were
    double norm = 0;                  ///< of the mean of all the other tensors, before clipping
    bool finite = true;               ///< if not, skip the update
};

/// A `step_result` that the GPU may not have reached yet.
struct queued_step {
    std::uint64_t samples = 0;
    std::vector<std::size_t> unused;
    const gradient_summary* summary = nullptr;  ///< in the tensors' kind of memory, and good until the next step ends
};

/// A run of the values of one tensor.
struct tensor_shard {
    std::size_t first = 0;
    std::size_t count = 0;
};

/// The steps from one averaging to the next at each level, or 0 for none. The same on every rank.
struct averaging_periods {
    std::uint32_t island = 0;
    std::uint32_t host = 0;
    std::uint32_t world = 1;
    out_of_data when_out = out_of_data::keep_answering;
};

}  // namespace tutti
