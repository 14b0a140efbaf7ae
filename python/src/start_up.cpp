#include "start_up.hpp"

#include <string_view>

#include "tutti/api/runtime.hpp"
#include "tutti/bootstrap/launch_info.hpp"
#include "tutti/group/summary.hpp"
#include "tutti/nccl/interfaces.hpp"

namespace tutti::pytorch {

constexpr std::string_view launcher = "torch.distributed";

detail::group_ptr start_world(int rank, int size, const exchange_function& exchange, const options& given,
                              const std::string& store_host) {
    return detail::start_by_exchange(rank, size, exchange, given, launcher, store_host);
}

void tell_nccl_the_interfaces(const detail::any_group& world) {
    detail::tell_nccl_the_interfaces(*world.connections());
}

void require_port_apart(const options& settings, int store_port) {
    detail::require_port_apart(settings.port, store_port);
}

std::string summary_of(const detail::group_shape& shape) { return detail::summary_of(shape, launcher, {}); }

}  // namespace tutti::pytorch
