// How the averagers reach tensors that a framework owns, and may replace at any time.
#pragma once

#include <cstddef>
#include <functional>

#include "tutti/cuda/typed_span.hpp"

namespace tutti::detail {

/// An averager with a source asks it before each use of a tensor, and never uses an address that it learnt earlier.
class tensor_source {
public:
    virtual ~tensor_source() = default;

    /// Where a tensor lies now. A gradient that does not exist is made of zeros if it is `needed`, and else is empty.
    [[nodiscard]] virtual typed_span find(std::size_t tensor, bool needed) = 0;

    // The rest is for gradients.

    /// From now on it calls `ready` with each gradient that is complete.
    virtual void connect(const std::function<void(std::size_t)>& /*ready*/) {}

    /// Before any mean is stored. It throws if the program has touched what it had handed over.
    virtual void begin_finish() {}

    /// Until this call, the memory of the step's gradients stays allocated.
    virtual void end_step() {}
};

}  // namespace tutti::detail
