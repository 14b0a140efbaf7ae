#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <tutti/cuda/device.hpp>

namespace tutti::tools {

/// Device memory, a twin of it on the host, and a stream. Parts of both are named by spans of the twin.
class mirror {
public:
    mirror(const detail::device& gpu, std::size_t bytes)
        : gpu_(gpu),
          bytes_(std::max<std::size_t>(bytes, 1)),
          stream_(gpu),
          on_device_(gpu, bytes_),
          on_host_(gpu, bytes_) {}

    [[nodiscard]] const detail::device& gpu() const { return gpu_; }
    [[nodiscard]] stream_handle stream() const { return stream_.get(); }
    [[nodiscard]] std::span<std::byte> twin() const { return {on_host_.as<std::byte>(), bytes_}; }

    [[nodiscard]] std::span<std::byte> on_device(std::span<std::byte> part) const {
        return {on_device_.as<std::byte>() + (part.data() - twin().data()), part.size()};
    }

    // These only enqueue.
    void upload(std::span<std::byte> part) const { copy(on_device(part).data(), part.data(), part.size()); }
    void download(std::span<std::byte> part) const { fetch(part, on_device(part).data()); }
    void fetch(std::span<std::byte> into, const void* from) const { copy(into.data(), from, into.size()); }
    void copy_on_device(std::span<std::byte> to, std::span<std::byte> from) const {
        copy(on_device(to).data(), on_device(from).data(), to.size());
    }

private:
    void copy(void* to, const void* from, std::size_t bytes) const {
        const detail::device::scope current(gpu_);
        copy_on(gpu_, stream(), to, from, bytes);
    }

    detail::device gpu_;
    std::size_t bytes_;
    detail::device_stream stream_;
    detail::device_memory on_device_;
    detail::pinned_memory on_host_;
};

}  // namespace tutti::tools
