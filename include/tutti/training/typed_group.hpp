// Where training's templates stop: any communicator, as an `any_group`.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/cuda/span.hpp"
#include "tutti/training/any_group.hpp"

namespace tutti::detail {

struct gpu_insider;

template <class Transport, class Memory>
class typed_group final : public any_group {
    using communicator_type = basic_communicator<Transport, Memory>;
    static constexpr bool on_host = std::is_same_v<Memory, host_memory>;

public:
    /// The user's communicator, which must stay where it is.
    typed_group(communicator_type& borrowed, workshop_for<Memory>& work) : group_(&borrowed), work_(&work) {}

    typed_group(communicator_type&& own, workshop_for<Memory>& work)
        : own_(std::make_unique<communicator_type>(std::move(own))), group_(own_.get()), work_(&work) {}

    const group_shape& shape() override { return door().shape(); }
    ledger& books() override { return door().group().books(); }
    duration timeout() override { return door().group().timeout(); }
    void set_timeout(duration time) override { group_->set_timeout(time); }
    void abort() override { group_->abort(); }

    error fail(const error& cause) override {
        if constexpr (!on_host) {
            on_gpus().books().fail(cause);
            on_gpus().give_up("gave up");  // which frees the stream
        }
        return books().fail(cause);
    }

    bool can_split() override { return splittable<Transport>; }
    std::unique_ptr<any_group> split(int colour) override { return part(colour, rank()); }
    std::unique_ptr<any_group> split(grouping by) override { return part(by); }

    std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
        if constexpr (on_host) {
            const auto memory = share<shared_buffer<std::byte>>(group_->template allocate<std::byte>(bytes));
            return {memory, memory->data()};
        } else {
            return work_->allocate(bytes);
        }
    }

    request start(const shipment& what, std::string_view label) override {
        group_->label(label);
        if (!reduces(what.kind)) return move(what, typed<std::byte>(what.data));
        switch (what.data.type) {
            case element::float16: return reduce(what, typed<float16>(what.data), avg);
            case element::bfloat16: return reduce(what, typed<bfloat16>(what.data), sum);
            case element::float64: return reduce(what, typed<double>(what.data), sum);
            default: return reduce(what, typed<float>(what.data), sum);
        }
    }

    void synchronize() override {
        if constexpr (!on_host) group_->synchronize(work_->stream());
    }

    void await_gpu([[maybe_unused]] const std::function<bool()>& done) override {
        if constexpr (!on_host) on_gpus().under_watch(std::array{&on_gpus()}, [&] { on_gpus().await(done); });
    }

    bool has_failed_on_gpu() override {
        if constexpr (on_host) {
            return false;
        } else {
            return on_gpus().books().failed();
        }
    }

    /// The user can stop a wait in their own communicator, so that one need not wake a thread.
    request start_all_gather(std::span<std::uint64_t> blocks, std::string_view label) override {
        group_->label(label);
        if (own_) return group_->async_all_gather(blocks, blocks);
        group_->all_gather(blocks, blocks);
        return {};
    }

    void take_maxima(std::span<std::uint32_t> values, std::string_view label) override {
        group_->label(label).all_reduce(values, max);
    }

private:
    auto& on_gpus() { return std::conditional_t<on_host, void, gpu_insider>::door_of(*group_).group(); }

    front_door<Transport>& door() { return insider::door_of(static_cast<basic_communicator<Transport>&>(*group_)); }

    template <class... How>
    std::unique_ptr<any_group> part([[maybe_unused]] How... how) {
        if constexpr (splittable<Transport>) {
            return std::make_unique<typed_group>(group_->split(how...), *work_);
        } else {
            detail::fail("a communicator over your own transport cannot be split");
        }
    }

    template <class T>
    static auto typed(wire_span data) {
        using span = std::conditional_t<on_host, std::span<T>, device_span<T>>;
        return span(reinterpret_cast<T*>(data.data), data.count * size_of(data.type) / sizeof(T));
    }

    template <class Span, class Op>
    request reduce(const shipment& what, Span data, Op op) {
        if constexpr (on_host) {
            if (what.kind == call_kind::all_reduce) return group_->async_all_reduce(data, op);
            if (what.counts.empty()) return group_->async_reduce_scatter(data, data, op);
            return group_->async_reduce_scatter(data, data, what.counts, op);
        } else {
            if (what.kind == call_kind::all_reduce) {
                group_->all_reduce(data, op, work_->stream());
            } else if (what.counts.empty()) {
                group_->reduce_scatter(data, data, op, work_->stream());
            } else {
                group_->reduce_scatter(data, data, what.counts, op, work_->stream());
            }
            return {};
        }
    }

    template <class Span>
    request move(const shipment& what, Span bytes) {
        std::vector<std::size_t> counts(what.counts.begin(), what.counts.end());
        for (std::size_t& each : counts) each *= size_of(what.data.type);
        if constexpr (on_host) {
            if (what.kind == call_kind::broadcast) return group_->async_broadcast(bytes, what.root);
            if (counts.empty()) return group_->async_all_gather(bytes, bytes);
            return group_->async_all_gather(bytes, bytes, counts);
        } else {
            if (what.kind == call_kind::broadcast) {
                group_->broadcast(bytes, what.root, work_->stream());
            } else if (counts.empty()) {
                group_->all_gather(bytes, bytes, work_->stream());
            } else {
                group_->all_gather(bytes, bytes, counts, work_->stream());
            }
            return {};
        }
    }

    std::unique_ptr<communicator_type> own_;
    communicator_type* group_;
    workshop_for<Memory>* work_;
};

}  // namespace tutti::detail
