// Fills `cuda_table` with CUDA itself.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cstddef>
#include <cstdint>

#include "tutti/cuda/driver.cuh"
#include "tutti/cuda/launcher.cuh"
#include "tutti/cuda/runtime.hpp"

namespace tutti::detail {

inline int find_capture(stream_handle stream, std::uint64_t* id) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long number = 0;
    const int code = without_trace(cudaStreamGetCaptureInfo(stream, &status, &number));
    // CUDA does not promise that a capture's number is not 0, and gives none for a capture that has failed.
    *id = code == cudaSuccess && status != cudaStreamCaptureStatusNone ? number + 1 : 0;
    return code;
}

inline cuda_table real_cuda() {
    cuda_table table;
    table.explain = [](int code) { return cudaGetErrorString(static_cast<cudaError_t>(code)); };
    table.count_devices = [](int* count) { return without_trace(cudaGetDeviceCount(count)); };
    table.bus_id = cuda_driver::bus_id;
    table.locate = cuda_driver::locate;
    table.current = cuda_driver::current;
    table.make_current = cuda_driver::make_current;
    table.exchange_capture_mode = cuda_driver::exchange_capture_mode;
    table.open_device = cuda_driver::open_device;

    table.allocate = [](void** memory, std::size_t bytes) { return without_trace(cudaMalloc(memory, bytes)); };
    table.release = [](void* memory) { return without_trace(cudaFree(memory)); };
    table.allocate_pinned = [](void** memory, std::size_t bytes) {
        return without_trace(cudaHostAlloc(memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped));
    };
    table.release_pinned = [](void* memory) { return without_trace(cudaFreeHost(memory)); };

    table.export_memory = [](ipc_handle* made, void* memory) {
        cudaIpcMemHandle_t handle{};
        const int code = without_trace(cudaIpcGetMemHandle(&handle, memory));
        *made = std::bit_cast<ipc_handle>(handle);
        return code;
    };
    table.import_memory = [](void** memory, const ipc_handle* handle) {
        return without_trace(
            cudaIpcOpenMemHandle(memory, std::bit_cast<cudaIpcMemHandle_t>(*handle), cudaIpcMemLazyEnablePeerAccess));
    };
    table.close_import = [](void* memory) { return without_trace(cudaIpcCloseMemHandle(memory)); };
    table.enable_peer_access = [](int device) {
        const int code = without_trace(cudaDeviceEnablePeerAccess(device, 0));
        return code == cudaErrorPeerAccessAlreadyEnabled ? cuda_table::success : code;
    };

    table.make_stream = [](stream_handle* made) {
        return without_trace(cudaStreamCreateWithFlags(made, cudaStreamNonBlocking));
    };
    table.destroy_stream = [](stream_handle stream) { return without_trace(cudaStreamDestroy(stream)); };
    table.query_stream = [](stream_handle stream) { return without_trace(cudaStreamQuery(stream)); };
    table.capture_of = find_capture;

    table.make_event = [](event_handle* made) {
        return without_trace(cudaEventCreateWithFlags(made, cudaEventDisableTiming));
    };
    table.destroy_event = [](event_handle event) { return without_trace(cudaEventDestroy(event)); };
    table.query_event = [](event_handle event) { return without_trace(cudaEventQuery(event)); };

    table.record = [](event_handle event, stream_handle stream) {
        return without_trace(cudaEventRecord(event, stream));
    };
    table.await_event = [](stream_handle stream, event_handle event) {
        return without_trace(cudaStreamWaitEvent(stream, event, cudaEventWaitDefault));
    };
    table.copy = [](void* to, const void* from, std::size_t bytes, stream_handle stream) {
        return without_trace(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    };
    table.write_word = cuda_driver::write_word;
    table.await_word = cuda_driver::await_word;
    return table;
}

}  // namespace tutti::detail
