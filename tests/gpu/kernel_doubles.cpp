#include <tutti/cuda/kernels.hpp>

#include "gpu/cpu_launcher.hpp"

namespace test::gpu {

tutti::detail::kernel_table kernels_on_cpu() {
    return tutti::detail::kernels_through<tutti::detail::kernel_launcher>();
}

}  // namespace test::gpu
