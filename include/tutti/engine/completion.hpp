// What the maker of a call in the background knows of it, and gives it.
#pragma once

#include <array>
#include <atomic>
#include <exception>
#include <functional>
#include <memory>

namespace tutti::detail {

class any_group;

struct completion {
    any_group* group = nullptr;  ///< valid until `done`: a group finishes its calls before it goes
    std::atomic<bool> done = false;
    // Written before `done`.
    std::exception_ptr failure;
    std::function<void()> note_report;
    int peer = 0;  ///< of a receive: the rank that sent

    /// For the program, once it is done.
    void throw_if_failed() const {
        if (!failure) return;
        note_report();
        std::rethrow_exception(failure);
    }
};

/// A send and a receive have one each; any other call has only the first.
using completions = std::array<std::shared_ptr<completion>, 2>;

/// The functions run on whichever thread drives the call.
struct completion_handlers {
    std::shared_ptr<const void> kept_alive{};
    /// Runs before the call reads its input, and after `on_finish` of those that it follows.
    std::function<void()> on_start{};
    /// Runs before the call counts as done. It holds no lock, and so may start more calls; it must neither wait for one
    /// nor throw.
    std::function<void(const completion&)> on_finish{};
    bool awaited_at_once = false;  ///< so it needs no worker
    bool is_waited_for = false;    ///< through `wait_until`, so it needs none once no other rank needs more of it
    /// If given, a receive by tag has no timeout until this is set, which counts from the next wait.
    const std::atomic<bool>* is_awaited = nullptr;
};

}  // namespace tutti::detail
