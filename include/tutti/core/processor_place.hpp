#pragma once

namespace tutti::detail {

/// The parts of its host that hold all the processors that a rank may run on. One that is not bound may have none.
struct processor_place {
    static constexpr int none = -1;

    int socket = none;
    int node = none;   ///< of NUMA
    int cache = none;  ///< of the last level
};

}  // namespace tutti::detail
