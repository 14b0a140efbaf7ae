#include "device_path.hpp"

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <future>
#include <thread>
#include <utility>

#include "device_work.hpp"
#include "gpu_libraries.hpp"
#include "interpreter.hpp"

#include "tutti/api/gpu_runtime.hpp"

namespace tutti::pytorch {
namespace {

constexpr std::string_view first_call =
    "connecting the GPUs, for the group's first collective or batch on them. Every rank must take part in that.";
constexpr std::string_view first_message =
    "connecting two GPUs, for their first message. The other rank must come to it with a plain send or recv; for "
    "messages that go round in a ring, use batch_isend_irecv on all ranks.";

stream_handle handle_of(const c10::Stream& stream) { return static_cast<stream_handle>(stream.native_handle()); }

/// A channel belongs to its group, so each fails with the other.
detail::group_ptr make_part(host_path& whole, const std::vector<int>& ranks, std::string_view purpose) {
    const detail::group_ptr held = whole.group();
    try {
        return whole.make_subgroup(ranks, purpose, whole.timeout, [&] {
            if (held->state().adopt_peer_failure()) whole.require_usable();
        });
    } catch (const error& failure) {
        whole.give_up(detail::concat("could not connect its GPU: ", detail::cause_of(failure)));
        *whole.has_reported_failure = true;
        throw explained(failure, purpose);
    }
}

}  // namespace

void device_path::connect(at::Device device) {
    const without_gil others_go_on;
    const std::lock_guard lock(calling_);
    channel_to(everyone, device);
}

c10::intrusive_ptr<c10d::Work> device_path::launch(std::vector<job> jobs, int peer, bool beside, duration timeout) {
    const at::Device device = jobs.front().device;
    const c10::DeviceGuard on_it(device);
    const c10::impl::VirtualGuardImpl devices(device.type());
    std::vector<detail::call> calls;
    for (const job& each : jobs) {
        if (each.device != device) each.refuse("calls that go out together must be on one GPU");
        calls.insert(calls.end(), each.calls.begin(), each.calls.end());
    }
    for (detail::call& each : calls) {
        if (peer != everyone) each.root = peer > host_->rank() ? 1 : 0;
    }

    const without_gil others_go_on;
    const std::lock_guard lock(calling_);
    const std::shared_ptr<channel> via = channel_to(peer, device);
    const c10::Stream current = devices.getStream(device);
    const c10::Stream stream = beside ? via->stream : current;
    if (beside) {
        via->inputs_ready.record(current);
        via->inputs_ready.block(stream);
    }
    const c10::StreamGuard on_stream(stream);
    // The copies round a call must keep its order too. A graph can neither wait for an event from outside, nor lend
    // one.
    const bool captured = via->ranks.gpu->capture_of(handle_of(stream)) != 0;
    if (!captured) via->last_call.block(stream);
    auto in_use = std::make_unique<tensors_in_use>(jobs, current, stream);
    for (const job& each : jobs) each.fill_buffers();
    detail::any_device_group& gpu = *via->ranks.gpu;
    gpu.set_timeout(timeout);
    gpu.together(std::array{&gpu}, [&] {
        for (const detail::call& each : calls) gpu.enqueue(each, handle_of(stream), {});
    });
    for (const job& each : jobs) {
        each.put_in_place();
        each.record.retire(false);
    }
    if (!captured) via->last_call.record(stream);
    return c10::make_intrusive<device_work>(jobs, stream, std::move(in_use),
                                            std::shared_ptr<detail::any_device_group>(via, &gpu), host_->rank());
}

void device_path::drain() {
    const without_gil others_go_on;
    const std::lock_guard lock(calling_);
    for (const std::shared_ptr<channel>& each : channels()) each->ranks.gpu->synchronize(handle_of(each->stream));
    if (!device_ || channels().empty()) return;
    channels().front()->ranks.gpu->synchronize(
        handle_of(c10::impl::VirtualGuardImpl(device_->type()).getStream(*device_)));
}

bool device_path::has_failed() {
    const std::vector<std::shared_ptr<channel>> all = channels();
    return std::ranges::any_of(all, [](const auto& each) { return each->ranks.gpu->state().failed(); });
}

void device_path::give_up(std::string_view action) {
    for (const std::shared_ptr<channel>& each : channels()) each->ranks.gpu->give_up(action);
}

void device_path::give_up_if_busy(std::string_view action) {
    const std::unique_lock idle(calling_, std::try_to_lock);
    for (const std::shared_ptr<channel>& each : channels()) {
        if (!idle || each->ranks.gpu->is_busy()) each->ranks.gpu->give_up(action);
    }
}

void device_path::close(const deadline& limit) {
    const without_gil others_go_on;
    const std::lock_guard lock(calling_);
    std::exception_ptr unreported;
    detail::running_deadline until(limit);
    for (const std::shared_ptr<channel>& each : channels()) {
        bool reported = each->ranks.gpu->has_reported_failure();
        try {
            for (; !limit.endless() && !each->last_call.query();
                 std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
                each->ranks.gpu->throw_if_failed();
                if (!until.passed()) continue;
                reported = true;  // giving up is no news to the program
                each->ranks.gpu->give_up(host_path::left_unfinished);
            }
            each->ranks.gpu->synchronize(handle_of(each->stream));
        } catch (const error&) {
            if (!reported) unreported = std::current_exception();
        }
    }
    std::map<int, std::shared_ptr<channel>> ended;
    std::unique_lock unlisted(listing_);
    ended.swap(channels_);
    unlisted.unlock();
    if (unreported) std::rethrow_exception(unreported);
}

std::shared_ptr<device_path::channel> device_path::channel_to(int peer, at::Device device) {
    host_->require_usable();
    if (device_.value_or(device) != device) {
        detail::fail_usage("rank ", host_->rank(), " has used this process group on ", device_->str(), ", and now on ",
                           device.str(), "\nEach rank has one GPU. Call torch.cuda.set_device before making tensors.");
    }
    if (const auto found = channels_.find(peer); found != channels_.end()) return found->second;

    std::vector<int> ranks{std::min(peer, host_->rank()), std::max(peer, host_->rank())};
    if (peer == everyone) ranks = detail::counting(host_->size());
    if (gpu_libraries() == nullptr) {
        detail::fail_usage(
            "this build of the package takes only CPU tensors, because it found no nvcc for the CUDA that PyTorch "
            "uses\nInstall it again with CUDA's toolkit on the PATH, or use the backend \"cpu:tutti,cuda:nccl\".");
    }
    detail::attached_group made =
        detail::attach_gpu_to(make_part(*host_, ranks, peer == everyone ? first_call : first_message), *host_->group(),
                              gpu_libraries(), device.index());
    // PyTorch's cache holds most of the GPU, and gives that up only when an allocation of its own fails.
    made.gpu->set_allocator([device](std::size_t size) {
        // On another thread, since this one's allocations may be going to a private pool, whose owner counts its
        // blocks.
        const auto allocate = [&, current = c10::impl::VirtualGuardImpl(device.type()).getStream(device)] {
            const c10::StreamGuard on_stream(current);
            return at::empty({static_cast<std::int64_t>(size)}, at::TensorOptions(device).dtype(at::kByte));
        };
        const auto block = std::make_shared<at::Tensor>(std::async(std::launch::async, allocate).get());
        return std::shared_ptr<void>(block, block->data_ptr());
    });
    const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
    device_ = device;
    const std::lock_guard lock(listing_);
    return channels_[peer] = std::make_shared<channel>(
               channel{std::move(made), stream, c10::Event(device.type()), c10::Event(device.type())});
}

std::vector<std::shared_ptr<device_path::channel>> device_path::channels() {
    const std::lock_guard lock(listing_);
    std::vector<std::shared_ptr<channel>> all;
    all.reserve(channels_.size());
    for (const auto& [peer, each] : channels_) all.push_back(each);
    return all;
}

}  // namespace tutti::pytorch
