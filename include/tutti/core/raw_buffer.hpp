#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace tutti::detail {

/// Bytes that grow and never shrink. They are not cleared, so what a transport does not use is never paged in.
class raw_buffer {
public:
    raw_buffer() = default;
    raw_buffer(const raw_buffer&) = delete;
    raw_buffer& operator=(const raw_buffer&) = delete;
    ~raw_buffer() { ::operator delete(start_, alignment); }

    void reserve(std::size_t bytes) {
        if (bytes <= capacity_) return;
        ::operator delete(std::exchange(start_, static_cast<std::byte*>(::operator new(bytes, alignment))), alignment);
        capacity_ = bytes;
    }

    [[nodiscard]] std::byte* data() const { return start_; }

private:
    static constexpr std::align_val_t alignment{64};

    std::byte* start_ = nullptr;
    std::size_t capacity_ = 0;
};

}  // namespace tutti::detail
