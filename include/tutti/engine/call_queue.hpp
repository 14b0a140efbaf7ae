#pragma once

#include <functional>
#include <memory>

#include "tutti/engine/completion.hpp"
#include "tutti/engine/execution.hpp"

namespace tutti::detail {

/// What a blocking call needs to know of the calls in the background. It is an interface so that a program with no
/// asynchronous call does not compile the machinery behind it.
class call_queue : public call_runner {
public:
    /// While this holds, the caller has the transport to itself.
    [[nodiscard]] virtual bool idle() const = 0;

    /// `trailed`, if given, is a send from the buffer that this call receives into.
    virtual std::shared_ptr<completion> submit(const order& given, std::shared_ptr<const void> kept_alive,
                                               const completion* trailed) = 0;

    /// Runs `change` while no thread is moving data.
    virtual void pause_for(const std::function<void()>& change) = 0;
};

}  // namespace tutti::detail
