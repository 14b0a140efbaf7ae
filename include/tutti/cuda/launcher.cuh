// The shells that turn a per-thread body into a kernel.
#pragma once

#include <cuda_runtime.h>

#include "tutti/cuda/block.cuh"
#include "tutti/cuda/geometry.hpp"
#include "tutti/cuda/kernel_table.hpp"

// Lets a body index its arguments where they lie, and not in a copy on each thread's stack. CUDA 12 compiles for sm_52
// unless told otherwise, which lacks it.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#define TUTTI_GRID_CONSTANT __grid_constant__
#else
#define TUTTI_GRID_CONSTANT
#endif

static_assert(CUDART_VERSION >= 12000, "tutti: the GPU parts need CUDA 12 or later");

namespace tutti::detail {

/// A failed call would else come up again at the user's next `cudaGetLastError`. After a good one, what is there is
/// the user's, and stays.
inline int without_trace(cudaError_t code) {
    if (code != cudaSuccess && cudaPeekAtLastError() == code) static_cast<void>(cudaGetLastError());
    return code;
}

namespace simt {

__device__ __forceinline__ thread_place this_thread() { return {threadIdx.x, blockIdx.x, gridDim.x}; }

template <class Body>
__global__ void __launch_bounds__(block_threads, resident_blocks<Body>)
    each_thread(const TUTTI_GRID_CONSTANT Body body) {
    body(this_thread());
}

template <class Body>
__global__ void __launch_bounds__(block_threads, resident_blocks<Body>)
    each_block(const TUTTI_GRID_CONSTANT Body body) {
    gpu_block block{gridDim.x};
    body(block);
}

template <class Body>
int launch_kernel(void (*kernel)(Body), const Body& body, unsigned blocks, stream_handle stream) {
    void* argument = const_cast<Body*>(&body);
    return without_trace(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), dim3(blocks), dim3(block_threads),
                                          &argument, 0, stream));
}

template <class Body>
int load_kernel(void (*kernel)(Body)) {
    cudaFuncAttributes unused;
    return without_trace(cudaFuncGetAttributes(&unused, kernel));
}

}  // namespace simt

struct kernel_launcher {
    template <class Body>
    static int launch(const Body& body, unsigned blocks, stream_handle stream) {
        return simt::launch_kernel(simt::each_thread<Body>, body, blocks, stream);
    }

    template <class Body>
    static int load() {
        return simt::load_kernel(simt::each_thread<Body>);
    }

    template <class Body>
    static int launch_blocks(const Body& body, unsigned blocks, stream_handle stream) {
        return simt::launch_kernel(simt::each_block<Body>, body, blocks, stream);
    }

    template <class Body>
    static int load_blocks() {
        return simt::load_kernel(simt::each_block<Body>);
    }

    // In summing.cuh.
    template <class Body>
    static int launch_summing(const Body& body, unsigned blocks, stream_handle stream);
    template <class Body>
    static int load_summing();
    template <class Body>
    static int launch_summing_blocks(const Body& body, unsigned blocks, stream_handle stream);
    template <class Body>
    static int load_summing_blocks();
};

}  // namespace tutti::detail
