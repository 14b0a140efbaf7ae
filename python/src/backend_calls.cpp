#include "backend.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>

#include <utility>

#include "errors.hpp"

#include "sparse.hpp"

namespace tutti::pytorch {

using c10d::OpType;

namespace {

/// PyTorch's lists date from when a process could bring a tensor for each of its GPUs.
template <class T>
const T& only(const std::vector<T>& list, const job& call) {
    if (list.size() != 1) call.refuse("it takes one tensor or list from each rank, not ", list.size());
    return list.front();
}

backend::tensors flattened(const backend::tensor_lists& lists) {
    backend::tensors all;
    for (const backend::tensors& each : lists) all.insert(all.end(), each.begin(), each.end());
    return all;
}

void require_pairs(const backend::tensors& out, const backend::tensors& in, const job& call) {
    if (out.size() != in.size()) call.refuse("there are ", out.size(), " outputs for ", in.size(), " inputs");
    for (const at::Tensor& each : in) {
        if (each.device() != in.front().device()) call.require_alike(each, in.front());
    }
}

}  // namespace

work_handle backend::endCoalescing() {
    return for_pytorch([&] { return ranks()->end_batch(); });
}

template <class Step>
work_handle backend::guarded(Step step) {
    try {
        return for_pytorch(step);
    } catch (...) {
        if (const std::shared_ptr<batch> within = group_ ? group_->open_batch() : nullptr) within->is_open = false;
        throw;
    }
}

job backend::make_job(OpType type, std::string_view name, tensors in, tensors results, bool through_host) const {
    const tensors& some = in.empty() ? results : in;
    const at::Device device = some.empty() ? at::Device(at::kCPU) : some.front().device();
    job made{type,          settings_.stands_for_gloo ? "gloo:" : "tutti:",
             name,          through_host ? at::Device(at::kCPU) : device,
             std::move(in), std::move(results)};
    if (made.device != device) made.stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
    return made;
}

template <class Settings, class Describe>
work_handle backend::collective(OpType type, std::string_view name, tensors in, tensors results,
                                const Settings& options, Describe describe) {
    return guarded([&] {
        group& everyone = *ranks();
        job call = make_job(type, name, std::move(in), std::move(results), settings_.stands_for_gloo);
        describe(collectives(call, rank_, size_), call);
        ++collectives_;
        call.record = log_.add(*this, *options_, call);
        std::optional<duration> limit;
        if (options.timeout != c10d::kUnsetTimeout) limit = std::max(options.timeout, std::chrono::milliseconds(1));
        return everyone.run(std::move(call), options.asyncOp, limit);
    });
}

work_handle backend::allreduce(tensors& data, const c10d::AllreduceOptions& options) {
    if (!data.empty() && data.front().is_sparse()) return allreduce_sparse(data, options);
    return collective(OpType::ALLREDUCE, "all_reduce", data, data, options,
                      [&](const collectives& add, job& call) { add.all_reduce(only(data, call), options.reduceOp); });
}

work_handle backend::allreduce_sparse(tensors& data, const c10d::AllreduceOptions& options) {
    // On a GPU the result is new memory, which must belong to the stream that will use it.
    c10d::AllreduceOptions adjusted = options;
    adjusted.asyncOp = options.asyncOp && (data.empty() || data.front().is_cpu());
    return collective(OpType::_ALLREDUCE_SPARSE, "sparse_all_reduce", data, data, adjusted,
                      [&](const collectives&, job& call) {
                          if (!only(data, call).is_sparse()) call.refuse("its tensor is not sparse");
                          all_reduce_sparse(call, data.front(), options.reduceOp, group_->host());
                      });
}

work_handle backend::allreduce_coalesced(tensors& data, const c10d::AllreduceCoalescedOptions& options) {
    return collective(OpType::ALLREDUCE_COALESCED, "all_reduce", data, data, options,
                      [&](const collectives& add, job&) { add.all_reduce(data, options.reduceOp); });
}

work_handle backend::reduce(tensors& data, const c10d::ReduceOptions& options) {
    return collective(OpType::REDUCE, "reduce", data, data, options, [&](const collectives& add, job& call) {
        add.reduce(only(data, call), options.reduceOp, options.rootRank);
    });
}

work_handle backend::reduce_scatter(tensors& out, tensor_lists& in, const c10d::ReduceScatterOptions& options) {
    return collective(OpType::REDUCE_SCATTER, "reduce_scatter", flattened(in), out, options,
                      [&](const collectives& add, job& call) {
                          add.reduce_scatter(add.one_each(only(in, call)), only(out, call), options.reduceOp);
                      });
}

work_handle backend::_reduce_scatter_base(at::Tensor& out, at::Tensor& in, const c10d::ReduceScatterOptions& options) {
    return collective(OpType::_REDUCE_SCATTER_BASE, "reduce_scatter", {in}, {out}, options,
                      [&](const collectives& add, job&) { add.reduce_scatter({{in}}, out, options.reduceOp); });
}

work_handle backend::reduce_scatter_tensor_coalesced(tensors& out, tensors& in,
                                                     const c10d::ReduceScatterOptions& options) {
    return collective(OpType::COALESCED, "reduce_scatter", in, out, options, [&](const collectives& add, job& call) {
        require_pairs(out, in, call);
        for (std::size_t i = 0; i < in.size(); ++i) add.reduce_scatter({{in[i]}}, out[i], options.reduceOp);
    });
}

work_handle backend::broadcast(tensors& data, const c10d::BroadcastOptions& options) {
    return collective(OpType::BROADCAST, "broadcast", data, data, options,
                      [&](const collectives& add, job& call) { add.broadcast(only(data, call), options.rootRank); });
}

work_handle backend::allgather(tensor_lists& out, tensors& in, const c10d::AllgatherOptions& options) {
    return collective(
        OpType::ALLGATHER, "all_gather", in, flattened(out), options,
        [&](const collectives& add, job& call) { add.all_gather(only(in, call), add.one_each(only(out, call))); });
}

/// `out` has a list for each rank, like `in`.
work_handle backend::allgather_coalesced(tensor_lists& out, tensors& in, const c10d::AllgatherOptions& options) {
    return collective(OpType::ALLGATHER_COALESCED, "all_gather", in, flattened(out), options,
                      [&](const collectives& add, job& call) {
                          if (std::ssize(out) != size_)
                              call.refuse("there are ", out.size(), " output lists for ", size_, " ranks");
                          const auto same_size = [](auto& a, auto& b) { return a.sizes() == b.sizes(); };
                          for (const tensors& each : out) {
                              if (!std::ranges::equal(each, in, same_size))
                                  call.refuse("each output list must have the inputs' shapes");
                          }
                          if (!in.empty()) add.all_gather(in, {call.results});
                      });
}

work_handle backend::_allgather_base(at::Tensor& out, at::Tensor& in, const c10d::AllgatherOptions& options) {
    return collective(OpType::_ALLGATHER_BASE, "all_gather", {in}, {out}, options,
                      [&](const collectives& add, job&) { add.all_gather(in, {{out}}); });
}

work_handle backend::allgather_into_tensor_coalesced(tensors& out, tensors& in, const c10d::AllgatherOptions& options) {
    return collective(OpType::COALESCED, "all_gather", in, out, options, [&](const collectives& add, job& call) {
        require_pairs(out, in, call);
        for (std::size_t i = 0; i < in.size(); ++i) add.all_gather(in[i], {{out[i]}});
    });
}

work_handle backend::gather(tensor_lists& out, tensors& in, const c10d::GatherOptions& options) {
    return collective(OpType::GATHER, "gather", in, flattened(out), options, [&](const collectives& add, job& call) {
        add.gather(only(in, call), options.rootRank == rank_ ? add.one_each(only(out, call)) : blocks{},
                   options.rootRank);
    });
}

#if TUTTI_SINCE_TORCH_2(14)
work_handle backend::gather_single(at::Tensor& out, at::Tensor& in, const c10d::GatherOptions& options) {
    const tensors at_root = options.rootRank == rank_ ? tensors{out} : tensors{};
    return collective(OpType::GATHER, "gather", {in}, at_root, options,
                      [&](const collectives& add, job&) { add.gather(in, {at_root}, options.rootRank); });
}
#endif

work_handle backend::scatter(tensors& out, tensor_lists& in, const c10d::ScatterOptions& options) {
    return collective(OpType::SCATTER, "scatter", flattened(in), out, options, [&](const collectives& add, job& call) {
        add.scatter(options.rootRank == rank_ ? add.one_each(only(in, call)) : blocks{}, only(out, call),
                    options.rootRank);
    });
}

work_handle backend::alltoall(tensors& out, tensors& in, const c10d::AllToAllOptions& options) {
    return collective(OpType::ALLTOALL, "all_to_all", in, out, options,
                      [&](const collectives& add, job&) { add.all_to_all(add.one_each(in), add.one_each(out)); });
}

work_handle backend::alltoall_base(at::Tensor& out, at::Tensor& in, std::vector<std::int64_t>& out_rows,
                                   std::vector<std::int64_t>& in_rows, const c10d::AllToAllOptions& options) {
    return collective(OpType::ALLTOALL_BASE, "all_to_all", {in}, {out}, options, [&](const collectives& add, job&) {
        add.all_to_all(add.rows_of(in, in_rows), add.rows_of(out, out_rows));
    });
}

/// The ranks meet on the host, once their calls on GPUs have ended.
work_handle backend::barrier(const c10d::BarrierOptions& options) {
    return collective(OpType::BARRIER, "barrier", {}, {}, options, [&](const collectives&, job& call) {
        group_->gpu().drain();
        call.calls.push_back({.kind = call_kind::barrier});
    });
}

/// Every barrier of tutti's names all the ranks that it waited for.
void backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*names_all_ranks*/) {
    c10d::BarrierOptions blocking = options;
    blocking.asyncOp = false;
    barrier(blocking);
}

work_handle backend::send(tensors& data, int to, int tag) { return message(OpType::SEND, "send", data, to, tag); }
work_handle backend::recv(tensors& data, int from, int tag) { return message(OpType::RECV, "recv", data, from, tag); }

work_handle backend::recvAnysource(tensors& data, int tag) {
    return message(OpType::RECVANYSOURCE, "recvAnySource", data, rank_, tag);
}

/// NCCL has no tags, so a message with one goes through the host.
work_handle backend::message(OpType type, std::string_view name, tensors& data, int peer, int tag) {
    return guarded([&] {
        group& everyone = *ranks();
        job call = make_job(type, name, data, data, tag != 0 || settings_.stands_for_gloo);
        const at::Tensor& tensor = only(data, call);
        if (!call.device.is_cpu() && peer == rank_ && (type == OpType::RECVANYSOURCE || !group_->open_batch())) {
            call.refuse(
                "on a GPU, a receive from any rank needs a tag other than 0, and so does a message to the rank "
                "itself outside batch_isend_irecv");
        }
        collectives(call, rank_, size_)
            .message(type == OpType::SEND ? call_kind::send : call_kind::recv, tensor, peer, settings_.stands_for_gloo);
        call.record = log_.add(*this, *options_, call, peer);
        return everyone.post(std::move(call), type == OpType::RECVANYSOURCE ? detail::any_source : peer, tag);
    });
}

}  // namespace tutti::pytorch
