#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "tutti/engine/completion.hpp"
#include "tutti/engine/execution.hpp"

namespace tutti::detail {

/// What goes into the background with a call.
struct escort {
    std::shared_ptr<const void> kept_alive{};
    /// Runs before the call reads its input, and after `at_end` of those that it follows, on the thread that drives it.
    std::function<void()> at_start{};
    /// Runs with the call's failure, or null, before the call counts as done, on whichever thread drives it. It holds
    /// no lock, and so may start more calls; it must neither wait for one nor throw.
    std::function<void(const std::exception_ptr&)> at_end{};
    const completion* trailed = nullptr;  ///< a send from the buffer that this call receives into
    bool awaited_at_once = false;         ///< so the worker may sleep on
};

/// What a blocking call needs to know of the calls in the background. It is an interface so that a program with no
/// asynchronous call does not compile the machinery behind it.
class call_queue : public call_runner {
public:
    /// While this holds, the caller has the transport to itself.
    [[nodiscard]] virtual bool idle() const = 0;

    virtual std::shared_ptr<completion> submit(const order& given, escort with) = 0;

    /// Works on the calls, on this thread, until `finished()` or the time is up. Returns whether it holds.
    virtual bool help_until(const std::function<bool()>& finished, const deadline& limit) = 0;

    /// Runs `change` while no thread is moving data.
    virtual void pause_for(const std::function<void()>& change) = 0;
};

}  // namespace tutti::detail
