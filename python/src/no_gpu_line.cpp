// Takes the place of gpu_line.cpp where there is no CUDA to build with.
#include "gpu_line.hpp"

namespace tutti::pytorch {

bool gpu_line::is_built() { return false; }

// NOLINTBEGIN(performance-unnecessary-value-param): the other definition keeps them
std::unique_ptr<gpu_line> gpu_line::attach(communicator /*ranks*/, int /*device*/,
                                           std::shared_ptr<const std::atomic<bool>> /*host_failed*/) {
    detail::fail(
        "this build of the package takes only CPU tensors, because it found no nvcc for the CUDA that PyTorch "
        "uses\nInstall it again with CUDA's "
        "toolkit on the PATH, or use the backend \"cpu:tutti,cuda:nccl\".");
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace tutti::pytorch
