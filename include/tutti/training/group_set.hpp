// The user's communicator, the groups that training splits off it, and the memory backend. They fail as one.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "tutti/os/process.hpp"
#include "tutti/training/host_backend.hpp"
#include "tutti/training/sample_count.hpp"
#include "tutti/training/target.hpp"
#include "tutti/training/training_group.hpp"

namespace tutti::detail {

class group_set {
public:
    explicit group_set(const training_target& on)
        : users_(on.host),
          work_(backend_for(on)),
          world_(*on.host, on.gpu, on.gpu != nullptr ? static_cast<device_backend*>(work_.get()) : nullptr) {}

    [[nodiscard]] const training_group& world() const { return world_; }
    [[nodiscard]] memory_backend& work() const { return *work_; }
    [[nodiscard]] bool on_gpus() const { return world_.gpu() != nullptr; }

    /// Throws the communicator's failure, if it has one.
    void require_usable() const {
        if (users_.expired())
            refuse("the communicator has been replaced since this averager was made\nMake a new one after shrink().");
        world_.host().process.require_same_process();
        world_.host().state().throw_if_failed();
    }

    /// Collective.
    [[nodiscard]] const training_group& split(int colour) { return parts_.emplace_back(world_.split(colour)); }

    /// Runs work that the other ranks count on. An error in it ends every group, and is the communicator's from then.
    template <class Work>
    auto as_one(Work work) {
        require_usable();
        try {
            for (const training_group& each : parts_) each.set_timeout(world_.host().settings().timeout);
            return work();
        } catch (const error& failure) {
            throw fail_all(failure);
        } catch (const std::exception& failure) {
            fail_all(error(failure.what()));
            throw;
        }
    }

    /// `counts` has those of the ranks' blocks, in elements, unless they are equal.
    [[nodiscard]] request start(const training_group& group, call what, std::string_view label,
                                const std::vector<std::size_t>& counts = {}) {
        counts_.input = counts;
        for (std::size_t& each : counts_.input) each *= what.element_bytes;
        counts_.output = counts_.input;
        what.counts = counts.empty() ? nullptr : &counts_;
        what.label = label_of(label);
        return group.start(what);
    }

    /// The wait also ends if the user's communicator fails or is aborted, here or on another rank.
    void await(request& started) {
        group_state& users = world_.host().state();
        while (!started.wait_for(std::chrono::milliseconds(100))) {
            if (users.adopt_peer_failure()) throw fail_all(error("the communicator has failed"));
        }
    }

    void run(const training_group& group, const call& what, std::string_view label,
             const std::vector<std::size_t>& counts = {}) {
        request started = start(group, what, label, counts);
        await(started);
    }

    /// In place, on host memory, with an equal block for each member. It never waits for a GPU.
    void all_gather(const training_group& group, std::span<std::uint64_t> blocks, std::string_view label) {
        const std::span<std::byte> data = std::as_writable_bytes(blocks);
        call what{
            .kind = call_kind::all_gather, .type = element::uint64, .in = data, .out = data, .label = label_of(label)};
        if (&group == &world_)
            return group.host().run(what);  // the user can stop that wait, so it need not wake a thread
        request started({group.host().start(what, {})});
        await(started);
    }

    /// Each member's `own`, in their order.
    [[nodiscard]] std::vector<std::uint64_t> from_each(const training_group& group, std::uint64_t own,
                                                       std::string_view label) {
        std::vector<std::uint64_t> all(static_cast<std::size_t>(group.size()), own);
        all_gather(group, all, label);
        return all;
    }

    void require_valid_samples(std::uint64_t samples) const {
        if (samples > sample_count::most_samples)
            refuse(samples, " is too many samples for one step; was it negative?");
    }

    /// Over the world, in place, on host memory.
    void take_maxima(std::span<std::uint32_t> values, std::string_view label) {
        const std::span<std::byte> data = std::as_writable_bytes(values);
        call what{.kind = call_kind::all_reduce,
                  .type = element::uint32,
                  .op = operation::max,
                  .in = data,
                  .out = data,
                  .kernel = builtin_kernel<std::uint32_t, operation::max>(world_.host().processor),
                  .label = label_of(label)};
        world_.host().run(what);
    }

    /// Collective. Returns where the backend is to read the loss scale. The hosts cannot compare one that lies on a
    /// GPU, so the GPUs do.
    [[nodiscard]] const float* agreed_loss_scale(const float* given) {
        if (given == nullptr || !on_gpus()) return given;
        const auto& backend = static_cast<const device_backend&>(*work_);
        world_.gpu()->compare_loss_scale(given, backend.agreed_loss_scale(), label_of("device_loss_scale"),
                                         backend.stream());
        return backend.agreed_loss_scale();
    }

    /// The backend's summary, once its work so far is done.
    [[nodiscard]] gradient_summary await_summary() {
        const gradient_summary* fetched = work_->fetch_summary();
        synchronize();
        return *fetched;
    }

    /// Collective. Puts a suffix of this set's own in the label of each later call. Two averagers often have tensors of
    /// the same sizes, and the calls of one would else pass for the other's.
    void agree_on_label_suffix() {
        label_suffix_ =
            concat(" #", as_one([&] { return from_each(world_, random_token(), "mark of an averager"); }).front());
    }

    /// Waits for the backend, and confirms all the calls so far.
    void synchronize() {
        if (!on_gpus()) return;
        // A part that has failed blocks the stream, and the world would wait for that until its timeout.
        const auto has_failed = [](const training_group& each) { return each.gpu()->state().failed(); };
        if (!parts_.empty())
            world_.gpu()->await(
                [&] { return std::any_of(parts_.begin(), parts_.end(), has_failed) || work_->is_idle(); });
        for (const training_group& each : parts_) each.gpu()->throw_if_failed();
        world_.synchronize();
        for (const training_group& each : parts_) each.synchronize();
    }

    void abort_parts() {
        for (const training_group& each : parts_)
            each.fail(each.host().state().own_fault(error_kind::aborted, "called abort()"));
    }

    /// Ends every group, unless `done()` holds within a moment. The user's communicator may be gone by now.
    template <class Condition>
    void give_up_unless(Condition done, std::string_view action) noexcept {
        if (users_.expired()) return;
        try {
            as_one([&] {
                for (const deadline limit(std::chrono::seconds(1)); !done();
                     std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
                    if (limit.passed()) throw world_.fail(world_.host().state().own_fault(error_kind::aborted, action));
                }
            });
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the communicator's next call throws it
        }
    }

    /// For misuse, while nothing has changed.
    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... cause) const {
        throw refusal(world_.rank(), concat(cause...));
    }

private:
    static std::unique_ptr<memory_backend> backend_for(const training_target& on) {
        if (on.gpu == nullptr) return std::make_unique<host_backend>();
        return std::make_unique<device_backend>(on.gpu->gpu(), on.stream);
    }

    call_label label_of(std::string_view label) { return call_label::of(label_.assign(label).append(label_suffix_)); }

    /// The world fails before the parts. So a rank that learns of a part's end has already heard the true cause, and
    /// does not blame the rank that passes it on.
    error fail_all(const error& thrown) {
        group_state& users = world_.host().state();
        users.adopt_peer_failure();
        std::optional<fault> cause = world_.failure();
        for (const training_group& each : parts_) {
            if (cause) break;
            cause = each.failure();
            if (cause && each.size() != world_.size()) cause = each.host().state().for_another_group(*cause);
        }
        error failure = world_.fail(cause.value_or(users.fault_from(thrown, "failed in training: ")));
        abort_parts();
        return failure;
    }

    std::weak_ptr<const any_group> users_;
    std::unique_ptr<memory_backend> work_;
    training_group world_;
    std::deque<training_group> parts_;
    std::string label_suffix_;
    // Kept, so that a step allocates nothing.
    std::string label_;
    block_counts counts_;
};

}  // namespace tutti::detail
