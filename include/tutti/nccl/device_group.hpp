// The runtime of one rank of a group on GPUs: it checks and plans calls, and collects them into batches for the
// dispatcher.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/engine/arguments.hpp"
#include "tutti/group/group_parts.hpp"
#include "tutti/nccl/any_device_group.hpp"
#include "tutti/nccl/dispatcher.hpp"
#include "tutti/nccl/own_collective.hpp"
#include "tutti/nccl/start_up.hpp"

namespace tutti::detail {

class device_group final : public any_device_group {
public:
    /// Collective, as `device_start_up`.
    static std::shared_ptr<any_device_group> make(any_group& ranks, gpu_library_source libraries,
                                                  std::optional<int> wanted, const abort_scope& scope) {
        return share_group<any_device_group>(
            new device_group(device_start_up(ranks, libraries, scope).run(wanted), libraries, scope));
    }

    void enqueue(call what, stream_handle stream, device_operator own) override {
        own_->require_usable();
        const argument_check arguments(own_->rank(), own_->size(), what);
        call_shape shape = arguments.run();
        const std::uint64_t capture = capture_of(stream);
        arguments.for_each_buffer([&](const std::byte* data) {
            // Memory that a graph allocates is nowhere until the graph runs.
            const std::string problem = capture == 0 ? gpu().why_unusable(data) : "";
            if (!problem.empty()) arguments.refuse("the data is ", problem);
        });
        if (!waiting_.calls.empty() && waiting_.calls.front().capture != capture)
            arguments.refuse("calls that go out together must be in the same capture, or in none");
        if (own.load != nullptr) {
            const device::scope current(gpu());
            gpu().check(own.load(), "load the kernel for your operator");
        } else if (reduces(what.kind)) {
            own.kernel = gpu().kernels().reducer(what.type, what.op);
        }
        shape.delegable = nccl_has(what, shape);
        const auto plan_with = [&](bool has_peer_memory) {
            shape.has_peer_memory = has_peer_memory;
            try {
                return is_pair(what.kind) ? plan{} : own_->plans().plan_for(shape, what.counts, what.prove);
            } catch (const error& failure) {
                arguments.refuse("its algorithm cannot run on ", own_->size(), " GPUs: ", cause_of(failure));
            }
        };
        plan how = plan_with(own_->plans().has_peer_memory);
        std::optional<plan> fallback;
        if (how.over_peers && own_->peer_memory_in_use() == nullptr) fallback = plan_with(false);
        const bool may_stage = is_pair(what.kind) ? own_->nccl_rank(what.root) < 0
                                                  : own_->paths().stages() && (!how.in_one_kernel || fallback);
        if (capture != 0 && may_stage)
            arguments.refuse("a call that is staged through host memory cannot be captured in a CUDA graph (",
                             describe_connectivity(), ")",
                             fallback ? "\nMake it once first, to test peer memory." : "");
        what.counts = nullptr;
        waiting_.calls.push_back({what, shape, std::move(how), stream, capture, std::move(own), std::move(fallback)});
        if (together_depth_ == 0) launch(std::array{&waiting_});
    }

    void enqueue_pair(const call& send, const call& receive, stream_handle stream) override {
        call checked = receive;
        static_cast<void>(argument_check(own_->rank(), own_->size(), checked).same_or_apart(send.in, receive.out));
        together(std::array<any_device_group*, 1>{this}, [&] {
            enqueue(send, stream, {});
            enqueue(receive, stream, {});
        });
    }

    void enqueue_average(call what, const averaging_job& gradients, stream_handle stream) override {
        if (gradients.tensors.largest_weight != nullptr) require_order();
        together(std::array<any_device_group*, 1>{this}, [&] {
            enqueue(what, stream, {});
            waiting_.calls.back().gradients = gradients;
        });
    }

    void compare_loss_scale(const float* loss_scale, float* agreed, call_label label, stream_handle stream) override {
        require_order();
        const std::span all(own_->resources().for_each_rank.as<float>(), static_cast<std::size_t>(own_->size()));
        together(std::array<any_device_group*, 1>{this}, [&] {
            enqueue({.kind = call_kind::all_gather,
                     .type = element::float32,
                     .in = std::as_bytes(std::span(loss_scale, 1)),
                     .out = std::as_writable_bytes(all),
                     .label = label},
                    stream, {});
            waiting_.calls.back().agreed = agreed;
        });
    }

    void together(std::span<any_device_group* const> groups, const std::function<void()>& body) override {
        std::vector<std::pair<device_group*, std::size_t>> marks;
        marks.reserve(groups.size());
        for (any_device_group* each : groups) {
            auto* const group = static_cast<device_group*>(each);
            marks.emplace_back(group, group->waiting_.calls.size());
            ++group->together_depth_;
        }
        try {
            body();
        } catch (...) {
            for (const auto& [group, queued_before] : marks) {
                --group->together_depth_;
                group->waiting_.calls.resize(queued_before);
            }
            throw;
        }
        std::vector<batch*> due;
        for (const auto& [group, queued_before] : marks) {
            if (--group->together_depth_ == 0 && !group->waiting_.calls.empty()) due.push_back(&group->waiting_);
        }
        if (!due.empty()) launch(due);
    }

    void synchronize(stream_handle stream) override {
        own_->require_usable();
        if (together_depth_ > 0)
            throw refusal(own_->rank(), "synchronize cannot be called inside `together`, which holds the calls back");
        if (capture_of(stream) != 0)
            throw refusal(own_->rank(), "synchronize cannot wait for a stream that is being captured");
        own_->synchronize(stream);
    }

    void await(const std::function<bool()>& done) override {
        device_state::under_watch(std::array{own_.get()}, [&] { own_->await(done); });
    }

    [[nodiscard]] std::uint64_t capture_of(stream_handle stream) const override {
        const device::scope current(gpu());
        std::uint64_t id = 0;
        gpu().check(gpu().cuda().capture_of(stream, &id), "use the stream");
        return id;
    }

    [[nodiscard]] std::shared_ptr<any_device_group> attach(any_group& ranks) const override {
        return make(ranks, libraries_, gpu().ordinal(), {.has_several_gpus = own_->scope_of_part().has_several_gpus});
    }

    [[nodiscard]] std::shared_ptr<any_device_group> attach_part(any_group& ranks) const override {
        return make(ranks, libraries_, gpu().ordinal(), own_->scope_of_part());
    }

    void end_for_shrink(any_group& host) override {
        own_->fail(host.state().failure().value_or(state().own_fault(error_kind::aborted, "called shrink()")));
        host.state().fail(state().failure().value_or(fault{}));
    }

    void throw_if_failed() override { own_->require_usable(); }
    void fail(const fault& cause) override { own_->fail(cause); }
    void give_up(std::string_view action) override { own_->fail(state().own_fault(error_kind::aborted, action)); }
    [[nodiscard]] bool has_reported_failure() const override { return scope_.program_knows(); }
    [[nodiscard]] bool is_busy() const override { return own_->is_busy(); }
    void set_timeout(duration timeout) override { own_->set_timeout(timeout); }

    void set_allocator(device_allocator source) override { own_->resources().scratch.allocate = std::move(source); }

    plan_report describe_plan(call sample, std::size_t bytes, std::string_view collective) override {
        call_shape shape = shape_of_sample(sample, bytes, collective, own_->size());
        shape.delegable = nccl_has(sample, shape);
        shape.has_peer_memory = own_->plans().has_peer_memory;
        return own_->plans().describe(shape);
    }

    [[nodiscard]] planner& plans() override { return own_->plans(); }
    [[nodiscard]] std::string describe_connectivity() const override {
        return concat(own_->paths().describe(),
                      own_->peer_memory_in_use() != nullptr ? "; peer memory inside islands" : "");
    }

    ncclComm* expose_nccl_comm() override {
        own_->require_usable();
        return has_one_nccl_comm() ? own_->resources().comm->expose() : nullptr;
    }

    [[nodiscard]] const device& gpu() const override { return own_->gpu(); }
    [[nodiscard]] group_state& state() const override { return own_->state(); }
    [[nodiscard]] const group_position& position() const override { return position_; }

private:
    device_group(std::unique_ptr<device_state> made, gpu_library_source libraries, abort_scope scope)
        : scope_(std::move(scope)),
          own_(std::move(made)),
          libraries_(libraries),
          position_(position_in(own_->plans().shape())),
          waiting_(*own_) {}

    [[nodiscard]] bool has_one_nccl_comm() const { return own_->resources().comm && !own_->paths().stages(); }

    /// For a mean of gradients that needs the result of an earlier call.
    void require_order() const {
        if (together_depth_ > 0)
            throw refusal(own_->rank(), "gradients cannot be averaged inside `together`, which holds the calls back");
    }

    void launch(std::span<batch* const> due) {
        struct clear_guard {
            std::span<batch* const> batches;

            ~clear_guard() {
                for (batch* each : batches) each->calls.clear();
            }
        } const afterwards{due};

        for (const batch* each : due) require_both_ends(*each);
        dispatcher_.launch(due);
    }

    static void require_both_ends(const batch& due) {
        for (const device_call& each : due.calls) {
            if (!due.is_with_self(each)) continue;
            const device_call* other = due.other_end(each);
            if (other != nullptr && other->what.type == each.what.type &&
                other->shape.block_bytes == each.shape.block_bytes)
                continue;
            throw refusal(due.group().rank(),
                          "a message to the rank itself needs its send and its receive, of one type and count, in one "
                          "send_recv or `together`");
        }
    }

    abort_scope scope_;
    std::unique_ptr<device_state> own_;
    gpu_library_source libraries_;
    group_position position_;
    batch waiting_;
    dispatcher dispatcher_;
    int together_depth_ = 0;
};

}  // namespace tutti::detail
