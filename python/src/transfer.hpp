// One call of tutti's, with its types known only at run time.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "tutti/core/envelope.hpp"

namespace tutti::detail {
struct call;
class arguments;
}  // namespace tutti::detail

namespace tutti::pytorch {

using detail::call_kind;
using detail::element;
using detail::operation;
using bytes = std::span<std::byte>;

struct transfer {
    call_kind kind = call_kind::barrier;
    element type = element::opaque;  ///< which is counted in bytes
    operation op = operation::none;
    int root = 0;  ///< or the peer
    bytes in{};
    bytes out{};
    std::vector<std::size_t> in_counts{};  ///< in elements, for each rank; both are empty where blocks are equal
    std::vector<std::size_t> out_counts{};
    std::string_view label{};  ///< a literal: the tensors' type, where that is not `type`
};

/// Whether there is a kernel for it.
bool can_reduce(element type, operation op);

/// With the host's kernel, and without the root, the counts or the buffers.
detail::call call_for(const transfer& wanted);

void take_root_and_counts(const transfer& wanted, const detail::arguments& checker);

}  // namespace tutti::pytorch
