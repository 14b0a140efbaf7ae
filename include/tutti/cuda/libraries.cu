// The one file that `tutti::cuda` has nvcc build, so that any compiler can build the rest of a program.
#define TUTTI_CUDA_LINKED 1

#include "tutti/cuda/kernels.hpp"
#include "tutti/cuda/libraries.hpp"
#include "tutti/cuda/runtime.cuh"
#include "tutti/cuda/summing.cuh"

const tutti::detail::gpu_libraries& tutti::detail::linked_gpu_libraries() {
    static const gpu_libraries real{real_cuda(), kernels_through<kernel_launcher>()};
    return real;
}
