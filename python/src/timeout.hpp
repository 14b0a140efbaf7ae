// PyTorch's timeouts as tutti's.
#pragma once

#include <chrono>

#include "tutti/core/options.hpp"

namespace tutti::pytorch {

/// PyTorch's 0 means no limit.
inline duration limit_of(std::chrono::milliseconds timeout) { return timeout.count() > 0 ? timeout : forever; }

/// For a new group, once the TUTTI_* variables have had their say.
inline options settings_for(std::chrono::milliseconds timeout) {
    return detail::with_variables({.timeout = limit_of(timeout)}, detail::environment::of_this_process());
}

}  // namespace tutti::pytorch
