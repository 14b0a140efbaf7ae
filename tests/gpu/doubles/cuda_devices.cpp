// The CUDA calls that find GPUs, and make contexts and memory on them.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "gpu/doubles/contexts.hpp"
#include "gpu/doubles/memory.hpp"
#include "gpu/doubles/tables.hpp"

namespace test::gpu::doubles {
namespace {

using tutti::detail::memory_place;

constexpr int invalid_value = 1, out_of_memory = 2, no_driver = 35, no_device = 100, invalid_device = 101;

const char* explain_cuda(int code) {
    switch (code) {
        case 0: return "no error";
        case invalid_value: return "invalid argument";
        case out_of_memory: return "out of memory";
        case no_driver: return "CUDA driver version is insufficient for CUDA runtime version";
        case no_device: return "no CUDA-capable device is detected";
        case invalid_device: return "invalid device ordinal";
        case invalid_handle: return "invalid resource handle";
        case tutti::detail::cuda_table::not_ready: return "device not ready";
        default: return "operation not supported";
    }
}

int trouble_with(int device) {
    const settings& chosen = process().chosen;
    if (chosen.cuda == "no_driver") return no_driver;
    if (chosen.devices == 0) return no_device;
    return device >= 0 && device < chosen.devices ? 0 : invalid_device;
}

int count_devices(int* count) {
    const locked call;
    if (const int code = trouble_with(0)) return code;
    *count = process().chosen.devices;
    return 0;
}

int bus_id(char* text, int capacity, int device) {
    const locked call;
    if (const int code = trouble_with(device)) return code;
    const int length = std::snprintf(text, static_cast<std::size_t>(capacity), "0000:%02X:00.0", 0x1A + device);
    return length < capacity ? 0 : invalid_value;
}

int locate(const void* pointer, memory_place* found) {
    const locked call;
    if (const int code = trouble_with(0)) return code;
    const int place = place_of(pointer);
    *found = {memory_place::kind::device, std::max(place, 0)};
    if (place == pinned) found->is = memory_place::kind::pinned;
    if (place == pageable) found->is = memory_place::kind::pageable;
    return 0;
}

int find_current(context_handle* context) {
    const locked call;
    if (const int code = trouble_with(0)) return code;
    *context = context_of_thread;
    return 0;
}

int make_current(context_handle context) {
    const locked call;
    if (const int code = trouble_with(0)) return code;
    context_of_thread = context;
    return 0;
}

int open_device(context_handle* context, int device) {
    const locked call;
    if (const int code = trouble_with(device)) return code;
    *context = &open_context(device);
    return 0;
}

template <bool Pinned>
int allocate(void** memory, std::size_t bytes) {
    const call_in_context call("an allocation");
    require_no_capture(call.name());
    *memory = nullptr;
    if (bytes == 0) return 0;
    *memory = allocate_at(Pinned ? pinned : call.context().device, bytes);
    if (*memory == nullptr) return out_of_memory;
    ++process().counts.allocations;
    ++process().counts.live_handles;
    return 0;
}

template <bool Pinned>
int release(void* memory) {
    const call_in_context call("a release");
    require_no_capture(call.name());
    if (memory == nullptr) return 0;
    const int place = place_of_range(memory, 1, call.name());
    require(Pinned ? place == pinned : place >= 0, "a release of the wrong kind of memory");
    wait_for_device(Pinned ? call.context().device : place);
    release_allocation(memory);
    --process().counts.live_handles;
    return 0;
}

int export_memory(tutti::detail::ipc_handle* made, void* memory) {
    const call_in_context call("an export");
    const exported_memory found = export_allocation(memory);
    std::memcpy(made->data(), &found, sizeof found);
    return 0;
}

int import_memory(void** memory, const tutti::detail::ipc_handle* handle) {
    const call_in_context call("an import");
    require_no_capture(call.name());
    const std::string& fault = process().chosen.cuda;
    if (fault == "no_ipc") return invalid_handle;
    exported_memory from{};
    std::memcpy(&from, handle->data(), sizeof from);
    const std::size_t shared_bytes = fault == "loses_data" ? sizeof(tutti::detail::peer_workspace) : from.bytes;
    *memory = import_allocation(call.context().device, from, fault == "loses_writes" ? 0 : shared_bytes);
    if (*memory == nullptr) return invalid_handle;
    ++process().counts.live_handles;
    return 0;
}

/// It does not wait for the GPU, which CUDA does not promise.
int close_import(void* memory) {
    const call_in_context call("a close");
    close_allocation(memory);
    --process().counts.live_handles;
    return 0;
}

int enable_peer_access(int device) {
    const call_in_context call("enable_peer_access");
    if (device == call.context().device || trouble_with(device) != 0) return invalid_device;
    call.context().peers.insert(device);
    return 0;
}

}  // namespace

void add_devices(tutti::detail::cuda_table& table) {
    table.explain = explain_cuda;
    table.count_devices = count_devices;
    table.bus_id = bus_id;
    table.locate = locate;
    table.current = find_current;
    table.make_current = make_current;
    table.open_device = open_device;
    table.allocate = allocate<false>;
    table.release = release<false>;
    table.allocate_pinned = allocate<true>;
    table.release_pinned = release<true>;
    table.export_memory = export_memory;
    table.import_memory = import_memory;
    table.close_import = close_import;
    table.enable_peer_access = enable_peer_access;
}

}  // namespace test::gpu::doubles
