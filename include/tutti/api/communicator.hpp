// The communicator: every call that a rank can make.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/api/shared_buffer.hpp"
#include "tutti/api/typed_call.hpp"
#include "tutti/core/memory.hpp"
#include "tutti/link/transport_link.hpp"

namespace tutti {

namespace detail {
struct access;
}

/// What `split` takes in place of a colour and a key.
enum class grouping : std::uint8_t { host, island, numa };

inline constexpr grouping by_host = grouping::host;
inline constexpr grouping by_island = grouping::island;  ///< a rank with no GPU, or no NVLink, is an island of one
inline constexpr grouping by_numa = grouping::numa;      ///< a rank that is not bound to one NUMA node is alone

/// One rank of a group. One thread at a time uses it, and every rank makes the same collective calls in the same
/// order. Each call has an `async_` twin, which returns at once with a request; dropping that waits for the call.
///
/// Data is any contiguous range, one value, or an `any_span`. `in` and `out` are apart, or the same range, or one is
/// this rank's own block of the other. A call that is refused for its arguments changes nothing. Any other error is
/// final: later calls throw it too.
///
/// `Memory` is internal: generic code deduces it, and `decltype` names any one communicator's type.
template <transport Transport, class Memory = detail::host_memory>
class basic_communicator {
    using kind = detail::call_kind;
    using nothing = std::span<std::byte>;
    template <class Other>
    using absent =  // what `{}` stands for
        std::conditional_t<detail::untyped<Other>, any_span<void>, std::span<detail::element_t<Other>>>;
    using counts_list = std::initializer_list<std::size_t>;
    static constexpr auto blocking = detail::timing::blocking;
    static constexpr auto background = detail::timing::background;
    static constexpr detail::no_operator none{};

public:
    /// A communicator over a transport of one's own. For shared memory and TCP, call `init`.
    explicit basic_communicator(Transport own, const options& settings = {}) {
        const int rank = own.rank();
        const std::vector<int> hosts = detail::hosts_of(own);
        group_ = detail::start_over_link(std::make_unique<detail::transport_link<Transport>>(std::move(own)), rank,
                                         hosts, settings);
    }

    explicit basic_communicator(detail::group_ptr group) : group_(std::move(group)) {}
    basic_communicator(basic_communicator&&) noexcept = default;
    basic_communicator& operator=(basic_communicator&&) noexcept = default;

    /// From 0 to `size()` - 1. These four are never collective.
    [[nodiscard]] int rank() const { return checked_group().position.rank; }
    [[nodiscard]] int size() const { return checked_group().position.size; }

    /// This rank's place among the group's ranks on its host, and how many those are.
    [[nodiscard]] int local_rank() const { return checked_group().position.local_rank; }
    [[nodiscard]] int local_size() const { return checked_group().position.local_size; }

    /// Every rank gets the reduction of all ranks' `data`, with the same bits.
    template <class Algorithm = automatic, class Data, class Op>
        requires std::ranges::range<Data>
    void all_reduce(Data&& data, Op op) {
        enter<blocking, kind::all_reduce, Algorithm, Data, Data>(data, data, std::move(op), 0);
    }

    template <class Algorithm = automatic, class Data, class Op>
        requires std::ranges::range<Data>
    [[nodiscard]] request async_all_reduce(Data&& data, Op op) {
        return enter<background, kind::all_reduce, Algorithm, Data, Data>(data, data, std::move(op), 0);
    }

    /// The same, from `in` to `out`.
    template <class Algorithm = automatic, class In, class Out, class Op>
        requires(!detail::device_data<In>)
    void all_reduce(In&& in, Out&& out, Op op) {
        enter<blocking, kind::all_reduce, Algorithm, In, Out>(in, out, std::move(op), 0);
    }

    template <class Algorithm = automatic, class In, class Out, class Op>
    [[nodiscard]] request async_all_reduce(In&& in, Out&& out, Op op) {
        return enter<background, kind::all_reduce, Algorithm, In, Out>(in, out, std::move(op), 0);
    }

    /// The reduction of one value from each rank.
    template <class Algorithm = automatic, class T, class Op>
        requires(!std::ranges::range<T>)
    [[nodiscard]] T all_reduce(const T& value, Op op) {
        detail::check_value<T>();
        T result = value;
        all_reduce<Algorithm>(std::span(std::addressof(result), 1), std::move(op));
        return result;
    }

    template <class Algorithm = automatic, class T, class Op>
        requires(!std::ranges::range<T>)
    [[nodiscard]] value_request<T> async_all_reduce(const T& value, Op op) {
        detail::check_value<T>();
        const auto kept = std::make_shared<T>(value);
        return detail::with_value<T>(async_all_reduce<Algorithm>(std::span(kept.get(), 1), std::move(op)), kept);
    }

    /// The root gets the reduction; the other ranks' `data` stays as it was.
    template <class Algorithm = automatic, class Data, class Op>
    void reduce(Data&& data, Op op, int root) {
        enter<blocking, kind::reduce, Algorithm, Data, Data>(data, data, std::move(op), root);
    }

    template <class Algorithm = automatic, class Data, class Op>
    [[nodiscard]] request async_reduce(Data&& data, Op op, int root) {
        return enter<background, kind::reduce, Algorithm, Data, Data>(data, data, std::move(op), root);
    }

    /// The same, from `in` to the root's `out`. Elsewhere `out` is ignored, and may be `{}`.
    template <class Algorithm = automatic, class In, class Out = absent<In>, class Op>
        requires(!detail::device_data<In>)
    void reduce(In&& in, Out&& out, Op op, int root) {
        enter<blocking, kind::reduce, Algorithm, In, Out>(in, out, std::move(op), root);
    }

    template <class Algorithm = automatic, class In, class Out = absent<In>, class Op>
    [[nodiscard]] request async_reduce(In&& in, Out&& out, Op op, int root) {
        return enter<background, kind::reduce, Algorithm, In, Out>(in, out, std::move(op), root);
    }

    /// Rank r gets the reduction over ranks 0 to r.
    template <class Algorithm = automatic, class Data, class Op>
    void scan(Data&& data, Op op) {
        enter<blocking, kind::scan, Algorithm, Data, Data>(data, data, std::move(op), 0);
    }

    template <class Algorithm = automatic, class Data, class Op>
    [[nodiscard]] request async_scan(Data&& data, Op op) {
        return enter<background, kind::scan, Algorithm, Data, Data>(data, data, std::move(op), 0);
    }

    template <class Algorithm = automatic, class In, class Out, class Op>
    void scan(In&& in, Out&& out, Op op) {
        enter<blocking, kind::scan, Algorithm, In, Out>(in, out, std::move(op), 0);
    }

    template <class Algorithm = automatic, class In, class Out, class Op>
    [[nodiscard]] request async_scan(In&& in, Out&& out, Op op) {
        return enter<background, kind::scan, Algorithm, In, Out>(in, out, std::move(op), 0);
    }

    /// Rank r gets the reduction over the ranks before it. Rank 0's buffers stay as they were.
    template <class Algorithm = automatic, class Data, class Op>
    void exclusive_scan(Data&& data, Op op) {
        enter<blocking, kind::exclusive_scan, Algorithm, Data, Data>(data, data, std::move(op), 0);
    }

    template <class Algorithm = automatic, class Data, class Op>
    [[nodiscard]] request async_exclusive_scan(Data&& data, Op op) {
        return enter<background, kind::exclusive_scan, Algorithm, Data, Data>(data, data, std::move(op), 0);
    }

    template <class Algorithm = automatic, class In, class Out, class Op>
    void exclusive_scan(In&& in, Out&& out, Op op) {
        enter<blocking, kind::exclusive_scan, Algorithm, In, Out>(in, out, std::move(op), 0);
    }

    template <class Algorithm = automatic, class In, class Out, class Op>
    [[nodiscard]] request async_exclusive_scan(In&& in, Out&& out, Op op) {
        return enter<background, kind::exclusive_scan, Algorithm, In, Out>(in, out, std::move(op), 0);
    }

    /// `in` has a block for each rank, and `out` gets the reduction of this rank's. Given one range as both, the result
    /// replaces this rank's block.
    template <class Algorithm = automatic, class In, class Out, class Op>
    void reduce_scatter(In&& in, Out&& out, Op op) {
        enter<blocking, kind::reduce_scatter, Algorithm, In, Out>(in, out, std::move(op), 0);
    }

    template <class Algorithm = automatic, class In, class Out, class Op>
    [[nodiscard]] request async_reduce_scatter(In&& in, Out&& out, Op op) {
        return enter<background, kind::reduce_scatter, Algorithm, In, Out>(in, out, std::move(op), 0);
    }

    /// The same, where rank r's block has `counts[r]` elements.
    template <class Algorithm = automatic, class In, class Out, class Counts = counts_list, class Op>
        requires(!detail::device_data<In>)
    void reduce_scatter(In&& in, Out&& out, const Counts& counts, Op op) {
        enter<blocking, kind::reduce_scatter, Algorithm, In, Out>(in, out, std::move(op), 0, counts, counts);
    }

    template <class Algorithm = automatic, class In, class Out, class Counts = counts_list, class Op>
    [[nodiscard]] request async_reduce_scatter(In&& in, Out&& out, const Counts& counts, Op op) {
        return enter<background, kind::reduce_scatter, Algorithm, In, Out>(in, out, std::move(op), 0, counts, counts);
    }

    /// Every rank gets the root's `data`.
    template <class Algorithm = automatic, class Data>
    void broadcast(Data&& data, int root) {
        enter<blocking, kind::broadcast, Algorithm, Data, Data>(data, data, none, root);
    }

    template <class Algorithm = automatic, class Data>
    [[nodiscard]] request async_broadcast(Data&& data, int root) {
        return enter<background, kind::broadcast, Algorithm, Data, Data>(data, data, none, root);
    }

    /// `out` gets every rank's `in`, in rank order. Given one range as both, this rank's block of it is the input.
    template <class Algorithm = automatic, class In, class Out>
    void all_gather(In&& in, Out&& out) {
        enter<blocking, kind::all_gather, Algorithm, In, Out>(in, out, none, 0);
    }

    template <class Algorithm = automatic, class In, class Out>
    [[nodiscard]] request async_all_gather(In&& in, Out&& out) {
        return enter<background, kind::all_gather, Algorithm, In, Out>(in, out, none, 0);
    }

    /// The same, where rank r brings `counts[r]` elements.
    template <class Algorithm = automatic, class In, class Out, class Counts = counts_list>
        requires(!detail::device_data<In>)
    void all_gather(In&& in, Out&& out, const Counts& counts) {
        enter<blocking, kind::all_gather, Algorithm, In, Out>(in, out, none, 0, counts, counts);
    }

    template <class Algorithm = automatic, class In, class Out, class Counts = counts_list>
    [[nodiscard]] request async_all_gather(In&& in, Out&& out, const Counts& counts) {
        return enter<background, kind::all_gather, Algorithm, In, Out>(in, out, none, 0, counts, counts);
    }

    /// The root's `out` gets every rank's `in`, in rank order. Elsewhere `out` is ignored, and may be `{}`.
    template <class Algorithm = automatic, class In, class Out = absent<In>>
    void gather(In&& in, Out&& out, int root) {
        enter<blocking, kind::gather, Algorithm, In, Out>(in, out, none, root);
    }

    template <class Algorithm = automatic, class In, class Out = absent<In>>
    [[nodiscard]] request async_gather(In&& in, Out&& out, int root) {
        return enter<background, kind::gather, Algorithm, In, Out>(in, out, none, root);
    }

    /// The same, where rank r brings `counts[r]` elements. Only the root reads `counts`.
    template <class Algorithm = automatic, class In, class Out = absent<In>, class Counts = counts_list>
        requires(!detail::device_data<In>)
    void gather(In&& in, Out&& out, const Counts& counts, int root) {
        enter<blocking, kind::gather, Algorithm, In, Out>(in, out, none, root, counts, counts);
    }

    template <class Algorithm = automatic, class In, class Out = absent<In>, class Counts = counts_list>
    [[nodiscard]] request async_gather(In&& in, Out&& out, const Counts& counts, int root) {
        return enter<background, kind::gather, Algorithm, In, Out>(in, out, none, root, counts, counts);
    }

    /// Each rank's `out` gets its block of the root's `in`. Elsewhere `in` is ignored, and may be `{}`.
    template <class Algorithm = automatic, class Out, class In = absent<Out>>
    void scatter(In&& in, Out&& out, int root) {
        enter<blocking, kind::scatter, Algorithm, In, Out>(in, out, none, root);
    }

    template <class Algorithm = automatic, class Out, class In = absent<Out>>
    [[nodiscard]] request async_scatter(In&& in, Out&& out, int root) {
        return enter<background, kind::scatter, Algorithm, In, Out>(in, out, none, root);
    }

    /// The same, where rank r gets `counts[r]` elements. Only the root reads `counts`.
    template <class Algorithm = automatic, class Out, class In = absent<Out>, class Counts = counts_list>
        requires(!detail::device_data<Out>)
    void scatter(In&& in, Out&& out, const Counts& counts, int root) {
        enter<blocking, kind::scatter, Algorithm, In, Out>(in, out, none, root, counts, counts);
    }

    template <class Algorithm = automatic, class Out, class In = absent<Out>, class Counts = counts_list>
    [[nodiscard]] request async_scatter(In&& in, Out&& out, const Counts& counts, int root) {
        return enter<background, kind::scatter, Algorithm, In, Out>(in, out, none, root, counts, counts);
    }

    /// Block r of `in` goes to rank r, and block r of `out` comes from it.
    template <class Algorithm = automatic, class In, class Out>
    void all_to_all(In&& in, Out&& out) {
        enter<blocking, kind::all_to_all, Algorithm, In, Out>(in, out, none, 0);
    }

    template <class Algorithm = automatic, class In, class Out>
    [[nodiscard]] request async_all_to_all(In&& in, Out&& out) {
        return enter<background, kind::all_to_all, Algorithm, In, Out>(in, out, none, 0);
    }

    /// The same, with `in_counts[r]` elements to rank r and `out_counts[r]` from it.
    template <class Algorithm = automatic, class In, class Out, class InCounts = counts_list,
              class OutCounts = counts_list>
    void all_to_all(In&& in, Out&& out, const InCounts& in_counts, const OutCounts& out_counts) {
        enter<blocking, kind::all_to_all, Algorithm, In, Out>(in, out, none, 0, in_counts, out_counts);
    }

    template <class Algorithm = automatic, class In, class Out, class InCounts = counts_list,
              class OutCounts = counts_list>
    [[nodiscard]] request async_all_to_all(In&& in, Out&& out, const InCounts& in_counts, const OutCounts& out_counts) {
        return enter<background, kind::all_to_all, Algorithm, In, Out>(in, out, none, 0, in_counts, out_counts);
    }

    /// Returns once every rank has called it.
    template <class Algorithm = automatic>
    void barrier() {
        std::span<std::byte> empty;
        enter<blocking, kind::barrier, Algorithm, nothing, nothing>(empty, empty, none, 0);
    }

    template <class Algorithm = automatic>
    [[nodiscard]] request async_barrier() {
        std::span<std::byte> empty;
        return enter<background, kind::barrier, Algorithm, nothing, nothing>(empty, empty, none, 0);
    }

    /// May wait for the receiver. Messages from one rank to another arrive in order.
    template <class Data>
    void send(Data&& data, int to) {
        enter<blocking, kind::send, automatic, Data, Data>(data, data, none, to);
    }

    template <class Data>
    [[nodiscard]] request async_send(Data&& data, int to) {
        return enter<background, kind::send, automatic, Data, Data>(data, data, none, to);
    }

    /// `data` must have the type and the length of what was sent.
    template <class Data>
    void recv(Data&& data, int from) {
        enter<blocking, kind::recv, automatic, Data, Data>(data, data, none, from);
    }

    template <class Data>
    [[nodiscard]] request async_recv(Data&& data, int from) {
        return enter<background, kind::recv, automatic, Data, Data>(data, data, none, from);
    }

    /// A send and a receive side by side, so that ranks in a ring cannot block each other.
    template <class In, class Out>
    void send_recv(In&& in, int to, Out&& out, int from) {
        exchange<blocking, In, Out>(in, to, out, from);
    }

    template <class In, class Out>
    [[nodiscard]] request async_send_recv(In&& in, int to, Out&& out, int from) {
        return exchange<background, In, Out>(in, to, out, from);
    }

    /// Collective. The ranks of one colour form a group, ordered by key and then by their rank here. It starts with
    /// this communicator's timeout, and is independent of it from then on.
    [[nodiscard]] basic_communicator split(int colour, int key) {
        static_assert(detail::splittable<Transport>,
                      "tutti: this communicator cannot be split, since your transport has no `split`");
        return basic_communicator(detail::call_runtime(&detail::any_group::split, runtime(), colour, key));
    }

    /// Collective. The ranks that share this one's host, NVLink island or NUMA node, in their order here.
    [[nodiscard]] basic_communicator split(grouping by) {
        const detail::group_position& own = checked_group().position;
        return split(std::array{own.host, own.island, own.numa_node}.at(static_cast<std::size_t>(by)), rank());
    }

    /// After a failure, each rank that means to go on calls this, and gets a communicator of all who do, in their order
    /// here. It throws on a rank that the others have left out, and on the smaller side of a job that is cut in two.
    [[nodiscard]] basic_communicator shrink(shrink_options how = {}) {
        static_assert(std::is_same_v<Transport, detail::native_transport>,
                      "tutti: only a communicator from tutti::init or init_threads can shrink");
        return basic_communicator(detail::call_runtime(&detail::any_group::shrink, runtime(), how));
    }

    /// Collective. Returns the communicator that takes this one's place: its ranks in their order, and then those that
    /// were waiting in `join`. If none was, it is this one again. After an error, call `shrink` on this one.
    [[nodiscard]] basic_communicator grow() {
        static_assert(std::is_same_v<Transport, detail::native_transport>,
                      "tutti: only a communicator from tutti::init or join can grow");
        const detail::group_ptr larger = detail::call_runtime(&detail::any_group::grow, runtime());
        return basic_communicator(larger ? larger : group_);
    }

    /// Names the next collective, as in `world.label("loss").all_reduce(...)`. Calls whose labels differ are an error.
    basic_communicator& label(std::string_view name) {
        checked_group().next_label = detail::call_label::of(name);
        return *this;
    }

    /// Collective; counts may differ. This communicator's calls move any part of the buffer without staging it.
    template <class T>
    [[nodiscard]] shared_buffer<T> allocate(std::size_t count) {
        static_assert(std::is_trivially_copyable_v<T>, "tutti: elements must be trivially copyable");
        return shared_buffer<T>(detail::call_runtime(&detail::any_group::allocate, runtime(), count, sizeof(T)));
    }

    /// What a collective on this many bytes of T would do, and why; a reduction is taken to be a sum. Where each rank
    /// has a block, `bytes` is all of them together. It makes no call, and gives the same answer on every rank.
    template <class Algorithm = automatic, class T = float>
    [[nodiscard]] plan_report plan(std::size_t bytes, std::string_view collective = "all_reduce") {
        return detail::call_runtime(&detail::any_group::describe_plan, runtime(), detail::sample_call<Algorithm, T>(),
                                    bytes, collective);
    }

    /// How long each later call may wait. With `tutti::forever` it still ends when a peer that it needs is gone.
    void set_timeout(duration time) {
        detail::check_timeout(time);
        detail::call_runtime(&detail::any_group::set_timeout, runtime(), time);
    }

    /// Makes every waiting and later call throw, here and on the ranks that need this one. Any thread may call it.
    void abort() { detail::call_runtime(&detail::any_group::abort, runtime()); }

private:
    friend struct detail::access;

    [[nodiscard]] detail::any_group& checked_group() const {
        if (!group_) detail::fail_usage("this communicator has been moved from");
        return *group_;
    }

    /// For making calls, which a forked child may not.
    [[nodiscard]] detail::any_group& runtime() const {
        checked_group().process.require_same_process();
        return *group_;
    }

    /// `In` and `Out` are as deduced for forwarding references. `counts` is nothing, or those of `in` and of `out`.
    template <detail::timing When, kind Kind, class Algorithm, class In, class Out, class Op, class... Counts>
    auto enter(std::remove_reference_t<In>& in, std::remove_reference_t<Out>& out, Op op, int root,
               const Counts&... counts) {
        detail::any_group& group = runtime();
        auto made = detail::host_call<When, Kind, Algorithm, In, Out>(group, in, out, op, root, counts...);
        return detail::submit<When>(group, made, op);
    }

    template <detail::timing When, class In, class Out>
    auto exchange(std::remove_reference_t<In>& in, int to, std::remove_reference_t<Out>& out, int from) {
        detail::any_group& group = runtime();
        detail::no_operator moves;
        auto sent = detail::host_call<When, kind::send, automatic, In, In>(group, in, in, moves, to);
        auto received = detail::host_call<When, kind::recv, automatic, Out, Out>(group, out, out, moves, from);
        if constexpr (When == blocking) {
            detail::call_runtime(&detail::any_group::run_pair, group, sent, received);
        } else {
            return request(detail::call_runtime(&detail::any_group::start_pair, group, sent, received));
        }
    }

    detail::group_ptr group_;
};

/// For tutti's own parts that build on a communicator.
struct detail::access {
    template <class Transport>
    static const group_ptr& group_of(const basic_communicator<Transport>& world) {
        static_cast<void>(world.runtime());
        return world.group_;
    }

    template <class Transport>
    static const auto& device_group_of(const basic_communicator<Transport, gpu_memory>& gpu) {
        static_cast<void>(gpu.device_runtime());
        return gpu.device_group_;
    }
};

/// What `init` and `init_threads` return: shared memory inside each host, and TCP between hosts.
using communicator = basic_communicator<detail::native_transport>;

}  // namespace tutti
