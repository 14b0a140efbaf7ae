// A group on host memory that any thread may use, as PyTorch's do.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "tutti/control/group_state.hpp"
#include "tutti/core/options.hpp"
#include "tutti/group/any_group.hpp"
#include "tutti/plan/shape.hpp"

namespace tutti::pytorch {

using detail::deadline;

/// Whether other ranks count on it.
inline bool is_needed_by_peers(const detail::call& what) { return what.kind != detail::call_kind::recv; }

class host_path {
public:
    static constexpr std::string_view left_unfinished = "ended, or had an exception, while its calls were unfinished";

    explicit host_path(detail::group_ptr ranks);

    [[nodiscard]] int rank() const { return shape_.rank; }
    [[nodiscard]] int size() const { return shape_.size; }
    [[nodiscard]] const detail::group_shape& shape() const { return shape_; }

    [[nodiscard]] bool in_forked_child() const { return process_.forked(); }

    /// Either throws, or has `on_finish` called later. The timeout is the group's unless the call has one.
    void start(detail::call wanted, detail::completion_handlers with);

    /// Works on the calls until `finished()`, which an `on_finish` must bring about, or the time is up, and returns
    /// which. If a signal handler raises an exception, the group fails, and this throws it once `finished()`.
    bool await(const std::function<bool()>& finished, const deadline& limit = {});

    /// Makes a collective, on this thread and with no hand-off if the other ranks come soon.
    void run(detail::call wanted);

    /// As in `any_group`. It waits under the longer of the two timeouts, and a signal can end that.
    detail::group_ptr make_subgroup(const std::vector<int>& ranks, std::string_view name, duration own_timeout,
                                    const std::function<void()>& check);

    /// For what any thread may do with it. Throws in a forked child, and once the group is closed.
    [[nodiscard]] detail::group_ptr group();

    /// Also throws once the group has failed.
    void require_usable();

    [[noreturn]] void report(const std::exception_ptr& failure) {
        *has_reported_failure = true;
        report_->note();
        std::rethrow_exception(failure);
    }

    /// Fails the group here and on the ranks that need this one. `action` follows this rank's name.
    void give_up(std::string_view action);

    [[nodiscard]] bool has_calls_under_way();

    /// Finishes the collectives and the sends, or fails the group when `limit` has run out.
    void flush(const deadline& limit);

    /// Drops the calls that are left, and leaves the group. Later calls throw.
    void close();

    /// Keeps the failure of a collective or a send, unless there is an earlier one.
    void note_undelivered(const std::exception_ptr& failure) {
        std::call_once(noted_, [&] { undelivered_ = failure; });
    }

    /// Once closed. Null if there was none.
    [[nodiscard]] std::exception_ptr undelivered() const { return undelivered_; }

    std::atomic<duration> timeout;

    /// Whether the program has got an error from this group, or from another that comes from the same world.
    std::shared_ptr<std::atomic<bool>> has_reported_failure = std::make_shared<std::atomic<bool>>(false);

private:
    /// Null once it is closed.
    detail::group_ptr group_if_open();

    /// The ranks are out of step now.
    void give_up_over_signal();

    bool help(const std::function<bool()>& finished, const deadline& limit);

    detail::group_shape shape_;
    std::shared_ptr<detail::failure_report> report_;

    detail::fork_guard process_;
    std::mutex mutex_;
    detail::group_ptr ranks_;         // a thread that waits holds it too
    std::atomic<int> unflushed_ = 0;  // the calls under way that other ranks count on
    std::once_flag noted_;
    std::exception_ptr undelivered_;
};

}  // namespace tutti::pytorch
