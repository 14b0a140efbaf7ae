// Runs the kernels' own source on the CPU, when the doubles' stream comes to it.
#pragma once

#include <algorithm>
#include <numeric>
#include <tutti/cuda/geometry.hpp>
#include <tutti/cuda/kernel_table.hpp>

#include "gpu/cpu_block.hpp"
#include "gpu/doubles.hpp"

struct tutti::detail::kernel_launcher {
    template <class Body>
    static int launch(const Body& body, unsigned wanted, stream_handle stream) {
        if (!possible(wanted)) return invalid_configuration;
        return test::gpu::enqueue_kernel(stream, [body, blocks = std::min(wanted, small_grid)] {
            // Backwards, since a GPU promises no order.
            for (unsigned block = blocks; block-- > 0;) {
                for (unsigned thread = simt::block_threads; thread-- > 0;) body({thread, block, blocks});
            }
        });
    }

    template <class Body>
    static int load() {
        return cuda_table::success;
    }

    template <class Body>
    static int launch_summing(const Body& body, unsigned wanted, stream_handle stream) {
        if (!possible(wanted)) return invalid_configuration;
        return test::gpu::enqueue_kernel(stream, [body, blocks = std::min(wanted, small_grid)] {
            simt::block_sums& sums = body.sums();
            if (sums.arrived != 0) return;  // on a GPU, no block would then know that it is the last
            for (unsigned block = blocks; block-- > 0;) {
                sums.of_block[block] = 0;
                for (unsigned thread = 0; thread < simt::block_threads; ++thread)
                    sums.of_block[block] += body({thread, block, blocks});
            }
            body.finish(std::accumulate(sums.of_block, sums.of_block + blocks, 0.0));
        });
    }

    template <class Body>
    static int load_summing() {
        return cuda_table::success;
    }

    template <class Body>
    static int launch_blocks(const Body& body, unsigned wanted, stream_handle stream) {
        const unsigned blocks = std::min(wanted, small_grid);
        const auto run_block = [body, blocks] {
            test::gpu::cpu_block block{blocks};
            body(block);
        };
        return possible(wanted) ? test::gpu::enqueue_blocks(stream, blocks, run_block, [] {}) : invalid_configuration;
    }

    template <class Body>
    static int launch_summing_blocks(const Body& body, unsigned wanted, stream_handle stream) {
        const unsigned blocks = std::min(wanted, small_grid);
        const auto run_block = [body, blocks] {
            test::gpu::cpu_block block{blocks};
            const unsigned number = body(block);
            body.data.sums().of_block[number] = block.sum;
        };
        const auto add_up = [body, blocks] {
            body.data.finish(std::accumulate(body.data.sums().of_block, body.data.sums().of_block + blocks, 0.0));
        };
        return possible(wanted) ? test::gpu::enqueue_blocks(stream, blocks, run_block, add_up) : invalid_configuration;
    }

    template <class Body>
    static int load_blocks() {
        return cuda_table::success;
    }

    template <class Body>
    static int load_summing_blocks() {
        return cuda_table::success;
    }

private:
    static constexpr int invalid_configuration = 9;

    /// A kernel is right on any number of blocks. So few make modest data take several strides.
    static constexpr unsigned small_grid = 3;

    static bool possible(unsigned blocks) { return blocks > 0 && blocks <= simt::most_blocks; }
};
