// All that tutti takes from the GPU's software, in the one place where tests put doubles.
#pragma once

#include "tutti/cuda/kernel_table.hpp"
#include "tutti/cuda/nccl_table.hpp"
#include "tutti/cuda/runtime.hpp"

namespace tutti::detail {

struct gpu_libraries {
    cuda_table cuda;
    kernel_table kernels;
    nccl_table (*nccl)() = load_nccl;
};

/// Comes from linking `tutti::cuda`. It calls nothing of CUDA's, so it works with no driver.
const gpu_libraries& linked_gpu_libraries();

}  // namespace tutti::detail
