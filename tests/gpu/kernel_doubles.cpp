#include <tutti/cuda/kernels.hpp>

#include "gpu/cpu_launcher.hpp"
#include "gpu/own_kernels.hpp"

namespace test::gpu {

tutti::detail::kernel_table kernels_on_cpu() {
    return tutti::detail::kernels_through<tutti::detail::kernel_launcher>();
}

salted_kernels own_kernels() { return salted_kernels_through<tutti::detail::kernel_launcher>(); }

}  // namespace test::gpu
