// The communicator for GPU memory: every call that a rank can put on a stream.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tutti/api/communicator.hpp"
#include "tutti/api/gpu_runtime.hpp"
#include "tutti/cuda/device.hpp"
#include "tutti/cuda/own_operator.hpp"
#include "tutti/cuda/span.hpp"

namespace tutti {

template <class Wire>
class gradient_bucket;
namespace detail {
namespace no_adl {

/// As a call's algorithm: NCCL's own collective.
struct nccl_collective {};

}  // namespace no_adl

using no_adl::nccl_collective;

}  // namespace detail

/// One rank, on one GPU. It is a communicator for host memory too, and those calls never touch the GPU.
///
/// Each call below means what its twin for host memory does, takes `device_span`s and then a stream of that GPU, and
/// only enqueues. Outside graphs, calls run in the order that they were made, even on different streams. Their results
/// are known to be good once `synchronize` returns.
template <transport Transport>
class basic_communicator<Transport, detail::gpu_memory> : public basic_communicator<Transport> {
    using host = basic_communicator<Transport>;
    using kind = detail::call_kind;
    using counts_list = std::initializer_list<std::size_t>;
    static constexpr detail::no_operator none{};

public:
    /// Call `nccl::attach`.
    explicit basic_communicator(detail::attached_group both)
        : host(std::move(both.host)), device_group_(std::move(both.gpu)) {}

    using host::all_gather;
    using host::all_reduce;
    using host::all_to_all;
    using host::broadcast;
    using host::gather;
    using host::recv;
    using host::reduce;
    using host::reduce_scatter;
    using host::scatter;
    using host::send;
    using host::send_recv;

    template <class Algorithm = automatic, class T, class Op>
    void all_reduce(device_span<T> data, Op op, stream_handle stream) {
        enter<kind::all_reduce, Algorithm>(data, data, std::move(op), 0, stream);
    }

    template <class Algorithm = automatic, class In, class Out, class Op>
    void all_reduce(device_span<In> in, device_span<Out> out, Op op, stream_handle stream) {
        enter<kind::all_reduce, Algorithm>(in, out, std::move(op), 0, stream);
    }

    template <class Algorithm = automatic, class T, class Op>
    void reduce(device_span<T> data, Op op, int root, stream_handle stream) {
        enter<kind::reduce, Algorithm>(data, data, std::move(op), root, stream);
    }

    template <class Algorithm = automatic, class In, class Out = std::remove_const_t<In>, class Op>
    void reduce(device_span<In> in, device_span<Out> out, Op op, int root, stream_handle stream) {
        enter<kind::reduce, Algorithm>(in, out, std::move(op), root, stream);
    }

    template <class Algorithm = automatic, class In, class Out, class Op>
    void reduce_scatter(device_span<In> in, device_span<Out> out, Op op, stream_handle stream) {
        enter<kind::reduce_scatter, Algorithm>(in, out, std::move(op), 0, stream);
    }

    template <class Algorithm = automatic, class In, class Out, class Counts = counts_list, class Op>
    void reduce_scatter(device_span<In> in, device_span<Out> out, const Counts& counts, Op op, stream_handle stream) {
        enter<kind::reduce_scatter, Algorithm>(in, out, std::move(op), 0, stream, counts, counts);
    }

    template <class Algorithm = automatic, class T>
    void broadcast(device_span<T> data, int root, stream_handle stream) {
        enter<kind::broadcast, Algorithm>(data, data, none, root, stream);
    }

    template <class Algorithm = automatic, class In, class Out>
    void all_gather(device_span<In> in, device_span<Out> out, stream_handle stream) {
        enter<kind::all_gather, Algorithm>(in, out, none, 0, stream);
    }

    template <class Algorithm = automatic, class In, class Out, class Counts = counts_list>
    void all_gather(device_span<In> in, device_span<Out> out, const Counts& counts, stream_handle stream) {
        enter<kind::all_gather, Algorithm>(in, out, none, 0, stream, counts, counts);
    }

    template <class Algorithm = automatic, class In, class Out = std::remove_const_t<In>>
    void gather(device_span<In> in, device_span<Out> out, int root, stream_handle stream) {
        enter<kind::gather, Algorithm>(in, out, none, root, stream);
    }

    template <class Algorithm = automatic, class In, class Out = std::remove_const_t<In>, class Counts = counts_list>
    void gather(device_span<In> in, device_span<Out> out, const Counts& counts, int root, stream_handle stream) {
        enter<kind::gather, Algorithm>(in, out, none, root, stream, counts, counts);
    }

    template <class Algorithm = automatic, class Out, class In = Out>
    void scatter(device_span<In> in, device_span<Out> out, int root, stream_handle stream) {
        enter<kind::scatter, Algorithm>(in, out, none, root, stream);
    }

    template <class Algorithm = automatic, class Out, class In = Out, class Counts = counts_list>
    void scatter(device_span<In> in, device_span<Out> out, const Counts& counts, int root, stream_handle stream) {
        enter<kind::scatter, Algorithm>(in, out, none, root, stream, counts, counts);
    }

    template <class Algorithm = automatic, class In, class Out>
    void all_to_all(device_span<In> in, device_span<Out> out, stream_handle stream) {
        enter<kind::all_to_all, Algorithm>(in, out, none, 0, stream);
    }

    template <class Algorithm = automatic, class In, class Out, class InCounts = counts_list,
              class OutCounts = counts_list>
    void all_to_all(device_span<In> in, device_span<Out> out, const InCounts& in_counts, const OutCounts& out_counts,
                    stream_handle stream) {
        enter<kind::all_to_all, Algorithm>(in, out, none, 0, stream, in_counts, out_counts);
    }

    /// A send and its receive come after the same number of this communicator's collectives on GPU memory.
    template <class T>
    void send(device_span<T> data, int to, stream_handle stream) {
        enter<kind::send, automatic>(data, data, none, to, stream);
    }

    template <class T>
    void recv(device_span<T> data, int from, stream_handle stream) {
        enter<kind::recv, automatic>(data, data, none, from, stream);
    }

    template <class In, class Out>
    void send_recv(device_span<In> in, int to, device_span<Out> out, int from, stream_handle stream) {
        detail::call_runtime(&detail::any_device_group::enqueue_pair, device_runtime(),
                             describe<kind::send, automatic, detail::no_operator>(in, in, to),
                             describe<kind::recv, automatic, detail::no_operator>(out, out, from), stream);
    }

    /// Waits, under the timeout, for all that is on `stream` and for every call made so far. Throws if any has failed.
    void synchronize(stream_handle stream) {
        detail::call_runtime(&detail::any_device_group::synchronize, device_runtime(), stream);
    }

    /// As CUDA numbers it.
    [[nodiscard]] int device() const {
        return detail::call_runtime(&detail::any_device_group::gpu, device_runtime()).ordinal();
    }

    /// The `ncclComm_t`, or null unless one holds all the ranks. It stays tutti's, and ends when this communicator
    /// fails.
    [[nodiscard]] ncclComm* nccl_comm() const {
        return detail::call_runtime(&detail::any_device_group::expose_nccl_comm, device_runtime());
    }

    /// What carries data between the GPUs, in words.
    [[nodiscard]] std::string ways() const {
        return detail::call_runtime(&detail::any_device_group::describe_connectivity, device_runtime());
    }

    /// Collective. Each rank keeps its GPU.
    [[nodiscard]] basic_communicator split(int colour, int key) { return on_same_gpu(host::split(colour, key)); }

    [[nodiscard]] basic_communicator split(grouping by) {
        const detail::group_position& own = detail::call_runtime(&detail::any_device_group::position, device_runtime());
        return split(by == by_host ? own.host : own.island, this->rank());
    }

    /// As for host memory. Each rank keeps its GPU, and the calls that were under way are given up.
    [[nodiscard]] basic_communicator shrink(shrink_options how = {}) {
        detail::call_runtime(&detail::any_device_group::end_for_shrink, device_runtime(), host_group());
        return on_same_gpu(host::shrink(how));
    }

    basic_communicator& label(std::string_view name) {
        host::label(name);
        return *this;
    }

    /// As for host memory, but of a call on GPU memory.
    template <class Algorithm = automatic, class T = float>
    [[nodiscard]] plan_report plan(std::size_t bytes, std::string_view collective = "all_reduce") {
        detail::call sample = detail::sample_call<scheduled<Algorithm>, detail::device_element_t<T>>();
        if (std::is_same_v<Algorithm, detail::nccl_collective>) sample.algorithm = &detail::nccl_method;
        return detail::call_runtime(&detail::any_device_group::describe_plan, device_runtime(), sample, bytes,
                                    collective);
    }

    void set_timeout(duration time) {
        host::set_timeout(time);
        detail::call_runtime(&detail::any_device_group::set_timeout, device_runtime(), time);
    }

    void abort() {
        host::abort();
        detail::call_runtime(&detail::any_device_group::give_up, device_runtime(), "called abort()");
    }

private:
    friend struct detail::access;
    template <class Wire>
    friend class gradient_bucket;

    /// The next collective must agree on `text` too, besides any label that the program has given it.
    void extend_label(std::string_view text) {
        detail::call_label& next = host_group().next_label;
        next = detail::call_label::of(next.digest == 0 ? std::string(text)
                                                       : detail::concat(next.text(), ", ", text, next.digest));
    }

    void compare_loss_scale(const float* loss_scale, float* agreed, stream_handle stream) {
        detail::call_runtime(&detail::any_device_group::compare_loss_scale, device_runtime(), loss_scale, agreed,
                             std::exchange(host_group().next_label, {}), stream);
    }

    template <class Algorithm, class Wire>
    void average(device_span<Wire> bucket, const detail::averaging_job& gradients, stream_handle stream) {
        // float16 has no range to spare for a sum.
        using op =
            std::conditional_t<std::is_same_v<detail::device_element_t<Wire>, float16>, decltype(avg), decltype(sum)>;
        const detail::call made = describe<kind::all_reduce, Algorithm, std::remove_const_t<op>>(bucket, bucket, 0);
        detail::call_runtime(&detail::any_device_group::enqueue_average, device_runtime(), made, gradients, stream);
        host_group().next_label = {};
    }

    /// Naming an algorithm also asks for the kernel over peer memory, where that can run it.
    template <class Algorithm>
    using scheduled =
        std::conditional_t<std::is_same_v<Algorithm, detail::nccl_collective> || std::is_same_v<Algorithm, automatic>,
                           automatic, detail::over_peer_memory<Algorithm>>;

    [[nodiscard]] detail::any_group& host_group() const {
        return *detail::access::group_of(static_cast<const host&>(*this));
    }

    [[nodiscard]] detail::any_device_group& device_runtime() const {
        static_cast<void>(host_group());  // which refuses a forked child, and a communicator that has been moved from
        return *device_group_;
    }

    [[nodiscard]] basic_communicator on_same_gpu(const host& ranks) const {
        const detail::group_ptr& group = detail::access::group_of(ranks);
        return basic_communicator(
            {group, detail::call_runtime(&detail::any_device_group::attach, device_runtime(), *group)});
    }

    template <kind Kind, class Algorithm, class Op, class In, class Out, class... Counts>
    detail::call describe(device_span<In> in, device_span<Out> out, int root, const Counts&... counts) {
        static_assert(std::is_same_v<const In, const Out>, "tutti: `in` and `out` must hold the same element type");
        static_assert(Kind == kind::send || !std::is_const_v<Out>,
                      "tutti: this call writes to its data, which must not be const");
        static_assert(std::is_trivially_copyable_v<detail::device_element_t<In>>,
                      "tutti: elements must be trivially copyable");
        detail::call made = detail::typed_call<Kind, scheduled<Algorithm>, detail::device_element_t<In>, Op>();
        if (std::is_same_v<Algorithm, detail::nccl_collective>) made.algorithm = &detail::nccl_method;
        made.in = {reinterpret_cast<const std::byte*>(in.data()), in.size_bytes()};
        made.out = {reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<Out>*>(out.data())), out.size_bytes()};
        detail::add_arguments(made, host_group(), root, counts...);
        return made;
    }

    /// `counts` is nothing, or those of `in` and of `out`.
    template <kind Kind, class Algorithm, class In, class Out, class Op, class... Counts>
    void enter(device_span<In> in, device_span<Out> out, Op op, int root, stream_handle stream,
               const Counts&... counts) {
        detail::call made = describe<Kind, Algorithm, Op>(in, out, root, counts...);
        detail::device_operator own;
        if constexpr (detail::reduces(Kind)) own = operator_for<std::remove_const_t<In>>(std::move(op));
        made.function = const_cast<void*>(own.object.get());
        detail::call_runtime(&detail::any_device_group::enqueue, device_runtime(), made, stream, std::move(own));
        if (made.label.digest != 0) host_group().next_label = {};
    }

    /// Empty for a built-in one.
    template <class T, class Op>
    static detail::device_operator operator_for([[maybe_unused]] Op op) {
        constexpr bool own = detail::operation_of<Op> == detail::operation::custom;
        static_assert(!std::is_same_v<Op, any_operator> && !detail::on_arrays<Op> && (own || !detail::ranked<T>),
                      "tutti: any_operator, array_operator and the min and max of with_rank need host memory");
        using launcher_type = std::conditional_t<own, detail::kernel_launcher, int>;
        constexpr bool compiles_kernels = requires { sizeof(launcher_type); };
        static_assert(compiles_kernels,
                      "tutti: your own operator on GPU memory is a kernel, so nvcc must compile this file");
        static_assert(
            !own || (std::is_class_v<Op> && std::is_trivially_copyable_v<Op>),
            "tutti: your own operator on GPU memory is a trivially copyable object with a __device__ operator()");
        if constexpr (detail::check_operator<std::conditional_t<own, T, detail::device_element_t<T>>, Op>() &&
                      compiles_kernels && own) {
            return {detail::launch_own_operator<launcher_type, T, Op>, detail::load_own_operator<launcher_type, T, Op>,
                    std::make_shared<Op>(std::move(op))};
        } else {
            return {};
        }
    }

    std::shared_ptr<detail::any_device_group> device_group_;
};

}  // namespace tutti
