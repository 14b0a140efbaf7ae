#pragma once

#include <pybind11/pybind11.h>

namespace tutti::pytorch {

/// Adds `Schedule`: the C++ averager's, for `tutti.ParameterAverager`, whose data goes through PyTorch's groups.
void bind_schedule(pybind11::module_& module);

}  // namespace tutti::pytorch
