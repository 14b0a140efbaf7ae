// The parts from which `linked_gpu_libraries` is put together.
#pragma once

#include <tutti/cuda/libraries.hpp>

namespace test::gpu::doubles {

void add_devices(tutti::detail::cuda_table& table);
void add_streams(tutti::detail::cuda_table& table);
void add_copies(tutti::detail::cuda_table& table);
tutti::detail::kernel_table guarded_kernels();
tutti::detail::nccl_table load_nccl_double();

}  // namespace test::gpu::doubles
