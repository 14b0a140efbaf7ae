// The c10d backend: PyTorch's calls, each turned into a job for the group.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "collectives.hpp"
#include "flight_log.hpp"
#include "group.hpp"
#include "release.hpp"

namespace tutti::pytorch {

struct backend_settings {
    std::string interfaces;
    bool encrypts;
    /// Then tensors on GPUs go through the host, a receive follows Gloo's rule, and calls have its name in profiles.
    bool stands_for_gloo;
    bool sees_gpus;
};

/// Laid out as Gloo's: see `backend::group_`.
struct backend_options : c10d::Backend::Options {
    explicit backend_options(std::chrono::milliseconds limit) : Options("tutti", limit) {}

    std::vector<std::shared_ptr<void>> devices;
    int threads = 2;
};

/// Collective: a group of whoever meets in that store. Python makes it.
std::shared_ptr<group> connect_through(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                       std::chrono::milliseconds timeout, const backend_settings& settings);

/// PyTorch 2.14 renamed five of these calls, and forwards the new names to the ones that every release has.
class backend final : public c10d::Backend {
public:
    using tensors = std::vector<at::Tensor>;
    using tensor_lists = std::vector<tensors>;

    backend(std::shared_ptr<group> ranks, backend_settings given, std::chrono::milliseconds timeout);
    /// It has no ranks until `reconfigure`.
    backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size, backend_settings given,
            std::chrono::milliseconds timeout);
    backend(const backend&) = delete;
    backend& operator=(const backend&) = delete;
    ~backend() override;

    /// Throws if it has none yet.
    [[nodiscard]] const std::shared_ptr<group>& ranks() const;
    [[nodiscard]] backend_settings settings() const { return settings_; }

    // NOLINTNEXTLINE(readability-const-return-type): PyTorch's signature
    [[nodiscard]] const std::string getBackendName() const override { return "tutti"; }
    c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
    void setTimeout(std::chrono::milliseconds timeout) override;
#if TUTTI_SINCE_TORCH_2(14)
    void addEphemeralTimeout(const std::chrono::milliseconds& more) override { ranks()->extend_timeout(more); }
#endif
    void setSequenceNumberForGroup() override {}  // every rank counts from 0
    std::uint64_t getSequenceNumberForGroup() override { return collectives_; }
    c10d::ErrorType getError() override;

    [[nodiscard]] bool supportsSplitting() const override { return true; }
    c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                                      const c10::intrusive_ptr<Options>& options) override;
    c10::intrusive_ptr<Backend> merge(const c10::intrusive_ptr<c10d::Store>& store,
                                      const c10::intrusive_ptr<Options>& options, const int& rank,
                                      const int& size) override;
    void eagerConnectSingleDevice(at::Device device) override;

    [[nodiscard]] bool supportsShrinking() const override { return true; }
    c10::intrusive_ptr<Backend> shrink(const std::vector<std::int64_t>& excluded, int flags,
                                       const c10::intrusive_ptr<Options>& options) override;
#if TUTTI_SINCE_TORCH_2(14)
    [[nodiscard]] bool supportsReconfigure() const override { return store_.defined(); }
    [[nodiscard]] std::string get_reconfigure_handle() const override { return handle_; }
    work_handle reconfigure(const c10d::ReconfigureOptions& options) override;
#endif

    /// `batch_isend_irecv` gives one work for all its messages where this holds, as with NCCL, and else one for each.
    [[nodiscard]] bool supportsCoalescing() const override { return settings_.sees_gpus && !settings_.stands_for_gloo; }
    void startCoalescing() override {
        for_pytorch([&] { ranks()->begin_batch(); });
    }
    work_handle endCoalescing() override;

    void abort() override;
    void shutdown() override;

    work_handle allreduce(tensors& data, const c10d::AllreduceOptions& options) override;
    work_handle allreduce_sparse(tensors& data, const c10d::AllreduceOptions& options) override;
    work_handle allreduce_coalesced(tensors& data, const c10d::AllreduceCoalescedOptions& options) override;
    work_handle reduce(tensors& data, const c10d::ReduceOptions& options) override;
    work_handle reduce_scatter(tensors& out, tensor_lists& in, const c10d::ReduceScatterOptions& options) override;
    work_handle _reduce_scatter_base(at::Tensor& out, at::Tensor& in,
                                     const c10d::ReduceScatterOptions& options) override;
    work_handle reduce_scatter_tensor_coalesced(tensors& out, tensors& in,
                                                const c10d::ReduceScatterOptions& options) override;

    work_handle broadcast(tensors& data, const c10d::BroadcastOptions& options) override;
    work_handle allgather(tensor_lists& out, tensors& in, const c10d::AllgatherOptions& options) override;
    work_handle allgather_coalesced(tensor_lists& out, tensors& in, const c10d::AllgatherOptions& options) override;
    work_handle _allgather_base(at::Tensor& out, at::Tensor& in, const c10d::AllgatherOptions& options) override;
    work_handle allgather_into_tensor_coalesced(tensors& out, tensors& in,
                                                const c10d::AllgatherOptions& options) override;
    work_handle gather(tensor_lists& out, tensors& in, const c10d::GatherOptions& options) override;
#if TUTTI_SINCE_TORCH_2(14)
    work_handle gather_single(at::Tensor& out, at::Tensor& in, const c10d::GatherOptions& options) override;
#endif
    work_handle scatter(tensors& out, tensor_lists& in, const c10d::ScatterOptions& options) override;
    work_handle alltoall(tensors& out, tensors& in, const c10d::AllToAllOptions& options) override;
    work_handle alltoall_base(at::Tensor& out, at::Tensor& in, std::vector<std::int64_t>& out_rows,
                              std::vector<std::int64_t>& in_rows, const c10d::AllToAllOptions& options) override;

    work_handle barrier(const c10d::BarrierOptions& options) override;
    void monitoredBarrier(const c10d::BarrierOptions& options, bool names_all_ranks) override;

    work_handle send(tensors& data, int to, int tag) override;
    work_handle recv(tensors& data, int from, int tag) override;
    work_handle recvAnysource(tensors& data, int tag) override;

private:
    /// Translates what `step` throws, which also ends a batch.
    template <class Step>
    work_handle guarded(Step step);

    c10::intrusive_ptr<Backend> subgroup(const std::vector<int>& members, std::string_view name,
                                         std::chrono::milliseconds timeout);

    [[nodiscard]] job make_job(c10d::OpType type, std::string_view name, tensors in, tensors results,
                               bool through_host) const;

    /// `describe(calls, job)` adds the calls.
    template <class Settings, class Describe>
    work_handle collective(c10d::OpType type, std::string_view name, tensors in, tensors results,
                           const Settings& options, Describe describe);

    work_handle message(c10d::OpType type, std::string_view name, tensors& data, int peer, int tag);

    // DDP's logger casts whatever is registered as Gloo to ProcessGroupGloo, and reads its `options_->threads`.
    // Programs register the stand-in so, and `shrink_group` any backend. So these two come first, and lie as that
    // class's do.
    std::shared_ptr<group> group_;
    c10::intrusive_ptr<backend_options> options_;

    backend_settings settings_;
    c10::intrusive_ptr<c10d::Store> store_;  // for `reconfigure`
    std::string handle_;
    flight_log log_;
    std::atomic<std::uint64_t> collectives_ = 0;
};

}  // namespace tutti::pytorch
