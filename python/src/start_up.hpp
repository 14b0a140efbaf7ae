// The start of a world for PyTorch. It is compiled into the runtime, which spares each adapter these headers.
#pragma once

#include <string>

#include "tutti/bootstrap/bootstrap.hpp"
#include "tutti/group/any_group.hpp"

namespace tutti::pytorch {

/// `store_host` is the one through which `exchange` goes.
detail::group_ptr start_world(int rank, int size, const exchange_function& exchange, const options& given,
                              const std::string& store_host);

/// Also for PyTorch's own NCCL backend.
void tell_nccl_the_interfaces(const detail::any_group& world);

void require_port_apart(const options& settings, int store_port);

std::string summary_of(const detail::group_shape& shape);

}  // namespace tutti::pytorch
