// The CUDA calls on streams and events.
#include <deque>

#include "gpu/doubles/contexts.hpp"
#include "gpu/doubles/tables.hpp"

namespace test::gpu::doubles {
namespace {

int readiness(bool ready) { return ready ? 0 : tutti::detail::cuda_table::not_ready; }

int make_stream(stream_handle* made) {
    const call_in_context call("make_stream");
    *made = &new_stream(call.context().device);
    ++process().counts.live_handles;
    return 0;
}

int destroy_stream(stream_handle handle) {
    const call_in_context call("destroy_stream");
    CUstream_st& stream = unreserved_stream(handle, call.name());
    require(!stream.is_default && stream.captured_in == nullptr, "the default or a captured stream is destroyed");
    stream.destroyed = true;
    --process().counts.live_handles;
    return 0;
}

int query_stream(stream_handle handle) {
    const call_in_context call("query_stream");
    const CUstream_st& stream = call.stream(handle);
    require(stream.captured_in == nullptr, "a query of a captured stream");
    require_no_capture(call.name());
    return readiness(stream.queue.empty());
}

int capture_of(stream_handle stream, std::uint64_t* id) {
    const call_in_context call("capture_of");
    const graph* capture = call.stream(stream).captured_in;
    *id = capture != nullptr ? capture->id : 0;
    return 0;
}

int make_event(event_handle* made) {
    const call_in_context call("make_event");
    *made = &lasting<std::deque<CUevent_st>>().emplace_back(CUevent_st{call.context().device});
    ++process().counts.live_handles;
    return 0;
}

int destroy_event(event_handle event) {
    const call_in_context call("destroy_event");
    call.event(event).destroyed = true;
    --process().counts.live_handles;
    return 0;
}

int query_event(event_handle handle) {
    const call_in_context call("query_event");
    const CUevent_st& event = call.event(handle);
    require(event.captured_in == nullptr, "a query of a captured event");
    require_no_capture(call.name());
    return readiness(!event.point || event.point->reached());
}

int record_on_stream(event_handle event, stream_handle stream) {
    const call_in_context call("record");
    if (call.event(event).device != call.target(stream).device) return invalid_handle;
    record_event(*event, call.target(stream));
    return 0;
}

int await_on_stream(stream_handle stream, event_handle event) {
    const call_in_context call("await_event");
    await_event(call.target(stream), call.event(event));
    return 0;
}

}  // namespace

void add_streams(tutti::detail::cuda_table& table) {
    table.exchange_capture_mode = [](int* mode) {
        exchange_capture_mode(*mode);
        return 0;
    };
    table.make_stream = make_stream;
    table.destroy_stream = destroy_stream;
    table.query_stream = query_stream;
    table.capture_of = capture_of;
    table.make_event = make_event;
    table.destroy_event = destroy_event;
    table.query_event = query_event;
    table.record = record_on_stream;
    table.await_event = await_on_stream;
}

}  // namespace test::gpu::doubles
