// One rank of one group, with no types. It is all that the typed calls, the GPU calls, the averagers and PyTorch see of
// the runtime. It is an interface so that a file which only makes calls compiles none of that.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "tutti/core/call.hpp"
#include "tutti/core/options.hpp"
#include "tutti/engine/completion.hpp"
#include "tutti/os/fork.hpp"
#include "tutti/plan/plan_report.hpp"
#include "tutti/reduce/instruction_set.hpp"

namespace tutti {
struct options;
}

namespace tutti::detail {

class context;
class group_state;
class planner;
class shm_allocation;
struct group_shape;

struct group_position {
    int rank;
    int size;
    int local_rank;
    int local_size;
    // Colours for `split`.
    int host;
    int island;
    int numa_node;
};

using group_ptr = std::shared_ptr<any_group>;

/// Public headers call an interface's functions through this. At a plain virtual call, g++ would analyse the whole
/// runtime in the hope of inlining it, which doubles the time for a file that only makes calls.
template <class Member, class Interface, class... Arguments>
decltype(auto) call_runtime(Member member, Interface& object, Arguments&&... arguments) {
    return (object.*member)(std::forward<Arguments>(arguments)...);
}

/// A forked child leaves a group as it is: the sockets, the shared memory and the threads are still its parent's.
template <class Interface>
std::shared_ptr<Interface> share_group(Interface* made) {
    void (*const destroy)(const Interface*) = [](const Interface* ended) {
        if (!ended->process.forked()) delete ended;
    };
    return {made, destroy};
}

/// One thread at a time makes calls and groups, unless a function says otherwise.
class any_group {
public:
    any_group(const group_position& own, instruction_set best) : position(own), processor(best) {}
    any_group(const any_group&) = delete;
    any_group& operator=(const any_group&) = delete;
    virtual ~any_group() = default;

    // These check a call, and complete it in place. One that is refused changes nothing.

    /// On the caller's thread. With nothing in the background, a repeated call takes no lock and allocates nothing.
    virtual void run(call& what) = 0;
    virtual void run_pair(call& send, call& receive) = 0;
    virtual std::shared_ptr<completion> start(call& what, completion_handlers with) = 0;
    virtual completions start_pair(call& send, call& receive) = 0;
    /// As `run` for a millisecond, and then as `start`, for a caller that must let other threads make calls meanwhile.
    /// Returns null if the call has ended, and then `with` has had no part.
    virtual std::shared_ptr<completion> run_or_start(call& what, completion_handlers with) = 0;

    /// Works on the calls in the background until `finished()` or the time is up, and returns whether it holds. Any
    /// thread may call these three.
    virtual bool wait_until(const std::function<bool()>& finished, const deadline& limit) = 0;
    /// For a destructor. If an exception is unwinding the stack, it fails the group after a moment.
    virtual void drain(const completion& call) noexcept = 0;
    [[nodiscard]] virtual bool is_idle() const = 0;

    /// Takes in control messages, where no thread does that.
    virtual void progress() = 0;
    /// Whether calls in the background move by themselves.
    [[nodiscard]] virtual bool has_thread() const = 0;

    [[nodiscard]] virtual bool can_split() const = 0;
    [[nodiscard]] virtual group_ptr split(int colour, int key) = 0;
    /// The group of `ranks`, in that order. Only they call it, from any thread, and those meet that have given the same
    /// `name` and list equally often. It works after a failure, and causes none here. It waits for them until
    /// `longest_wait` is over or `check` throws.
    [[nodiscard]] virtual group_ptr make_subgroup(const std::vector<int>& ranks, std::string_view name,
                                                  duration timeout, duration longest_wait,
                                                  const std::function<void()>& check) = 0;
    [[nodiscard]] virtual group_ptr shrink(shrink_options how) = 0;
    /// Null if the group stays as it is.
    [[nodiscard]] virtual group_ptr grow() = 0;
    [[nodiscard]] virtual shm_allocation allocate(std::size_t count, std::size_t element_bytes) = 0;

    /// `sample` has the type and the algorithm.
    [[nodiscard]] virtual plan_report describe_plan(call sample, std::size_t bytes, std::string_view collective) = 0;

    virtual void set_timeout(duration timeout) = 0;
    /// Any thread may call it.
    virtual void abort() = 0;
    /// Tells the other ranks that this one makes no more calls, as the destructor does.
    virtual void leave() = 0;

    [[nodiscard]] virtual group_state& state() const = 0;
    [[nodiscard]] virtual const group_shape& shape() const = 0;
    [[nodiscard]] virtual const options& settings() const = 0;
    [[nodiscard]] virtual planner& plans() = 0;
    /// Null unless the group comes from `init` or `init_threads`.
    [[nodiscard]] virtual const context* connections() const = 0;

    const group_position position;
    const instruction_set processor;
    const fork_guard process;
    // For the typed calls, and kept here so that a repeated one allocates nothing.
    call_label next_label;
    block_counts counts;
};

}  // namespace tutti::detail
