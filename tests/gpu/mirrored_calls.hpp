// Lets the suite of random calls, which is written for host memory, run on GPU memory: each call's buffers, and the
// guards around them, go to the GPU and back on its stream.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "gpu/harness.hpp"

namespace test::gpu {

#define MIRRORED(name)                                                                            \
    template <class... Arguments>                                                                 \
    void name(const Arguments&... given) {                                                        \
        there_and_back([&](const auto&... on_gpu) { gpu_->name(on_gpu..., stream_); }, given...); \
    }                                                                                             \
    template <class... Arguments>                                                                 \
    tutti::request async_##name(const Arguments&... given) {                                      \
        name(given...);                                                                           \
        return {};                                                                                \
    }

template <class Communicator>
class mirror {
public:
    mirror(Communicator& gpu, stream_handle stream) : gpu_(&gpu), stream_(stream), memory_(gpu.device(), 1'500'000) {}

    [[nodiscard]] int rank() const { return gpu_->rank(); }
    [[nodiscard]] int size() const { return gpu_->size(); }
    void barrier() { gpu_->barrier(); }
    tutti::request async_barrier() { return gpu_->async_barrier(); }

    // Scans take only host memory.
    void scan(auto... given) { gpu_->scan(given...); }
    void exclusive_scan(auto... given) { gpu_->exclusive_scan(given...); }
    tutti::request async_scan(auto... given) { return gpu_->async_scan(given...); }
    tutti::request async_exclusive_scan(auto... given) { return gpu_->async_exclusive_scan(given...); }

    template <class T>
    auto allocate(std::size_t count) {
        return gpu_->template allocate<T>(count);
    }

    MIRRORED(all_reduce)
    MIRRORED(reduce)
    MIRRORED(reduce_scatter)
    MIRRORED(broadcast)
    MIRRORED(all_gather)
    MIRRORED(gather)
    MIRRORED(scatter)
    MIRRORED(all_to_all)
    MIRRORED(send_recv)

private:
    using part = std::span<std::uint32_t>;

    template <class Call, class... Arguments>
    void there_and_back(Call call, const Arguments&... given) {
        first_ = last_ = nullptr;
        (cover(given), ...);
        const auto count = static_cast<std::size_t>(last_ - first_);
        std::uint32_t* const image = on_gpu(part(first_, count)).data();
        std::copy(first_, last_, memory_.pinned());
        memory_.copy(image, memory_.pinned(), count, stream_);
        call(on_gpu(given)...);
        memory_.copy(memory_.pinned(), image, count, stream_);
        gpu_->synchronize(stream_);
        std::copy_n(memory_.pinned(), count, first_);
    }

    template <class Argument>
    void cover([[maybe_unused]] const Argument& given) {
        if constexpr (std::is_same_v<Argument, part>) {
            first_ = std::min(given.data() - 1, first_ == nullptr ? given.data() : first_);
            last_ = std::max(given.data() + given.size() + 1, last_ == nullptr ? given.data() : last_);
        }
    }

    /// A buffer keeps its alignment.
    template <class Argument>
    [[nodiscard]] auto on_gpu(const Argument& given) const {
        if constexpr (std::is_same_v<Argument, part>) {
            const std::size_t start = reinterpret_cast<std::uintptr_t>(first_) / sizeof *first_ % 16;
            return memory_.span().subspan(start + static_cast<std::size_t>(given.data() - first_), given.size());
        } else {
            return given;
        }
    }

    Communicator* gpu_;
    stream_handle stream_;
    buffer<std::uint32_t> memory_;
    std::uint32_t* first_ = nullptr;
    std::uint32_t* last_ = nullptr;
};

#undef MIRRORED

}  // namespace test::gpu
