#pragma once

#include <vector>

#include "host_path.hpp"
#include "mail.hpp"

namespace tutti::pytorch {

/// The communicator of `ranks`, in that order, over the parent's connections. Unlike `split`, only they take part, as
/// in PyTorch's `new_group`. It waits for them as a call of the parent's does.
communicator make_subgroup(host_path& parent, mail& post, const std::vector<int>& ranks, duration timeout);

}  // namespace tutti::pytorch
