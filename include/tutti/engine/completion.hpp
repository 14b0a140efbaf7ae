// What a request knows of a call in the background.
#pragma once

#include <atomic>
#include <exception>

#include "tutti/core/time.hpp"

namespace tutti::detail {

struct completion;

class call_runner {
public:
    /// Works on the calls, on this thread, until `call` is done or the time is up. Returns whether it is done.
    virtual bool help(const completion& call, const deadline& limit) = 0;

    /// As `help` with no limit, for a destructor. If an exception is unwinding the stack, the other ranks may never
    /// get the calls that they wait for, so after a moment this aborts the communicator instead.
    virtual void settle(const completion& call) noexcept = 0;

    virtual ~call_runner() = default;
};

struct completion {
    call_runner* runner = nullptr;  ///< valid until `done`: a communicator finishes its calls before it goes
    std::atomic<bool> done = false;
    std::exception_ptr failure;  ///< written before `done`
};

}  // namespace tutti::detail
