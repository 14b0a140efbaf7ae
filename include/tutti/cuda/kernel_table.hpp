// What the device kernels are asked to do, with the element type erased.
#pragma once

#include <cstddef>
#include <span>

#include "tutti/core/operators.hpp"
#include "tutti/cuda/gradient_job.hpp"
#include "tutti/cuda/peer_job.hpp"
#include "tutti/cuda/runtime.hpp"

namespace tutti::detail {

/// As `reduce_job`, and with its results, on device memory. The sources lie at equal distances but for one, so that
/// any number of them fits a kernel's arguments. Pointers are aligned as the element type is, and `target` may be a
/// source. It is fastest where all are equally far from a multiple of 16.
struct device_job {
    /// Sources beyond this many all take the scale of the last of these.
    static constexpr std::size_t most_scales = 128;

    std::byte* target = nullptr;
    const std::byte* strided = nullptr;  ///< source i is at `strided + i * stride`,
    std::size_t stride = 0;
    const std::byte* own = nullptr;  ///< but source `own_place` is here, unless that is -1
    int own_place = -1;
    int sources = 0;  ///< at least 1
    std::size_t bytes = 0;
    std::span<const double> scales{};  ///< avg: in host memory, read at once; a float holds each exactly
    double divisor = 1;                ///< avg
    const void* function = nullptr;    ///< the user's own operator, in host memory, copied at once
    // min and max of floats can be taken as the least of unsigned keys, of the same size.
    bool reads_keys = false;
    bool writes_keys = false;
    const peer_job* over_peers = nullptr;  ///< if given, it has the sources and the target; read at once
};

/// Enqueues one kernel on the current context, and returns a `cudaError_t`.
using device_kernel = int (*)(const device_job&, stream_handle);

struct kernel_table {
    /// Loads every kernel into the current context. A first launch could wait for kernels that wait for it.
    int (*load)() = nullptr;

    /// Null where `check_operator` refuses the pair.
    device_kernel (*reducer)(element, operation) = nullptr;

    // As `gradient_bucket`'s functions of these names. Each enqueues one kernel on the current context.
    int (*pack)(const gradient_job&, double weight, stream_handle) = nullptr;
    int (*unpack)(const gradient_job&, double divisor, const float* loss_scale, stream_handle) = nullptr;
    int (*clip)(const gradient_job&, float max_norm, stream_handle) = nullptr;
    /// Packs, all-reduces and unpacks. Of `reduction` it takes the scales, the divisor and the call over peer memory.
    int (*average)(const averaging_job&, const device_job& reduction, stream_handle) = nullptr;

    int (*relocate)(const relocation_job&, stream_handle) = nullptr;
    int (*digest)(const digest_job&, stream_handle) = nullptr;
    int (*compare)(const comparison_job&, stream_handle) = nullptr;
};

/// Starts kernels. Only a file that can compile them has its definition.
struct kernel_launcher;

}  // namespace tutti::detail
