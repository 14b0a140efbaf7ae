// Linked in place of tutti::nccl where there is no CUDA toolkit.
#include <tutti/core/error.hpp>
#include <tutti/cuda/libraries.hpp>

const tutti::detail::gpu_libraries& tutti::detail::linked_gpu_libraries() {
    fail("this build of tutti has no CUDA\nBuild it again where CUDA 12 or later is installed, with -DTUTTI_CUDA=ON.");
}
