// Device memory, which faults when the host touches it, and pinned memory.
#pragma once

#include <cstddef>

#include "gpu/doubles/process.hpp"

namespace test::gpu::doubles {

/// Where memory lies is a GPU's ordinal, or one of these.
inline constexpr int pinned = -1, pageable = -2;

/// Huge in every floating type, so that no sum hides it.
inline constexpr int garbage = 0x7b;

/// Null if the memory is used up. No address is ever given out twice, so each use after a release is caught.
void* allocate_at(int place, std::size_t bytes);

void release_allocation(void* memory);

/// What another process needs to map an allocation, which is a System V segment from then on.
struct exported_memory {
    int segment;
    std::size_t bytes;
};

exported_memory export_allocation(void* memory);

/// Maps it as memory of that GPU's, or returns null. Of the pages that hold more than `shared_bytes`, it has its own.
void* import_allocation(int place, exported_memory from, std::size_t shared_bytes);

void close_allocation(void* memory);

/// Released memory counts as pageable.
int place_of(const void* pointer);

/// A breach unless the range is pageable, or lies inside one allocation that has not been released.
int place_of_range(const void* first, std::size_t bytes, const char* user);

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes);

/// Lets the thread that runs the streams touch one GPU's memory. Without protection keys, it lets every thread.
/// It does not nest on one thread, and does nothing for a place on the host.
class device_access {
public:
    explicit device_access(int place) : place_(place) { set(true); }
    device_access(const device_access&) = delete;
    device_access& operator=(const device_access&) = delete;
    ~device_access() { set(false); }

private:
    void set(bool open) const;

    int place_;
};

}  // namespace test::gpu::doubles
