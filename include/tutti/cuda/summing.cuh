// The shell for a body whose threads add up to one number. Apart from launcher.cuh, since CUB is slow to compile.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "tutti/cuda/launcher.cuh"

namespace tutti::detail {
namespace simt {

/// Whichever block ends last adds up the blocks' sums, by their numbers, so no timing changes the result.
template <class Body>
TUTTI_DEVICE void add_up(const Body& body, double of_thread, unsigned number) {
    using block_reduce = ::cub::BlockReduce<double, block_threads>;
    __shared__ typename block_reduce::TempStorage scratch;
    __shared__ bool last;
    block_sums& sums = body.sums();
    volatile double* of_block = sums.of_block;

    const double own = block_reduce(scratch).Sum(of_thread);
    if (threadIdx.x == 0) {
        of_block[number] = own;
        __threadfence();
        last = atomicInc(&sums.arrived, gridDim.x - 1) == gridDim.x - 1;  // which wraps it to 0
        if (last) __threadfence();
    }
    __syncthreads();  // also frees `scratch`
    if (!last) return;

    double part = 0;
#pragma unroll 8
    for (unsigned block = threadIdx.x; block < gridDim.x; block += block_threads) part += of_block[block];
    const double total = block_reduce(scratch).Sum(part);
    if (threadIdx.x == 0) body.finish(total);
}

template <class Body>
__global__ void __launch_bounds__(block_threads, resident_blocks<Body>)
    sum_threads(const TUTTI_GRID_CONSTANT Body body) {
    add_up(body, body(this_thread()), blockIdx.x);
}

template <class Body>
__global__ void __launch_bounds__(block_threads, resident_blocks<Body>)
    sum_blocks(const TUTTI_GRID_CONSTANT Body body) {
    gpu_block block{gridDim.x};
    const unsigned number = body(block);
    add_up(body.data, block.sum, number);
}

}  // namespace simt

template <class Body>
int kernel_launcher::launch_summing(const Body& body, unsigned blocks, stream_handle stream) {
    return simt::launch_kernel(simt::sum_threads<Body>, body, blocks, stream);
}

template <class Body>
int kernel_launcher::load_summing() {
    return simt::load_kernel(simt::sum_threads<Body>);
}

template <class Body>
int kernel_launcher::launch_summing_blocks(const Body& body, unsigned blocks, stream_handle stream) {
    return simt::launch_kernel(simt::sum_blocks<Body>, body, blocks, stream);
}

template <class Body>
int kernel_launcher::load_summing_blocks() {
    return simt::load_kernel(simt::sum_blocks<Body>);
}

}  // namespace tutti::detail
