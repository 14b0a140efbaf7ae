// Two communicators over different transports as one.
#pragma once

#include "tutti/core/hide_macros.inc"

#include <utility>

#include "tutti/api/communicator.hpp"

namespace tutti {

/// Collective over both. `outer` has all the ranks, and gives the result their numbers and its options; `inner` is this
/// rank's part of a partition of them. The ranks of one inner group talk through its transport, all others through
/// `outer`'s, and a hierarchy takes the inner groups as a level. Calls that are pending in either finish first.
template <class Inner, class Outer>
[[nodiscard]] auto compose(basic_communicator<Inner> inner, basic_communicator<Outer> outer) {
    using detail::access;
    return basic_communicator<detail::composed_transport<Inner, Outer>>(
        detail::compose_groups(*access::group_of(inner), *access::group_of(outer)));
}

}  // namespace tutti

#include "tutti/core/restore_macros.inc"
