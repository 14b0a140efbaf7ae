// Launching kernels, and the checks around those of `kernels_on_cpu`.
#include <array>
#include <list>
#include <thread>
#include <utility>

#include "gpu/doubles/contexts.hpp"
#include "gpu/doubles/memory.hpp"
#include "gpu/doubles/tables.hpp"

namespace test::gpu::doubles {
namespace {

using tutti::detail::device_job;
using tutti::detail::device_kernel;

/// A `device_kernel` has no state, so each one that is handed out gets a slot, and a function for that slot.
constexpr std::size_t kernel_slots = 160;
std::array<device_kernel, kernel_slots> kernel_in_slot{};

[[gnu::noinline]] int launch_slot(std::size_t slot, const device_job& job, stream_handle stream) {
    bool spoilt = false;
    {
        const call_in_context call("a kernel launch");
        require(call.context().kernels_loaded, "a kernel is launched before load() on GPU ", call.context().device);
        spoilt = process().chosen.cuda == "wrong_kernels" && job.bytes > 0;
    }
    const int code = kernel_in_slot.at(slot)(job, stream);
    if (code != 0 || !spoilt) return code;
    return enqueue_kernel(stream, [last = job.target + job.bytes - 1] { *last ^= std::byte{1}; });
}

template <std::size_t Slot>
int launch_fixed_slot(const device_job& job, stream_handle stream) {
    return launch_slot(Slot, job, stream);
}

template <std::size_t... Slot>
constexpr std::array<device_kernel, kernel_slots> launchers_of(std::index_sequence<Slot...> /*slots*/) {
    return {launch_fixed_slot<Slot>...};
}

device_kernel guarded_reducer(tutti::detail::element type, tutti::detail::operation op) {
    static constexpr auto launchers = launchers_of(std::make_index_sequence<kernel_slots>());
    const device_kernel wanted = kernels_on_cpu().reducer(type, op);
    if (wanted == nullptr) return nullptr;
    const locked call;
    std::size_t slot = 0;
    while (kernel_in_slot.at(slot) != nullptr && kernel_in_slot.at(slot) != wanted) ++slot;
    if (kernel_in_slot.at(slot) == nullptr) kernel_in_slot.at(slot) = wanted;
    return launchers.at(slot);
}

struct running_grid {
    unsigned blocks;
    unsigned ended = 0;
    std::vector<std::jthread> threads{};
};

void run_block(const CUctx_st& context, const std::function<void()>& block, running_grid& grid) {
    const locked call;
    std::list<device_access> open;
    open.emplace_back(context.device);
    for (const int peer : context.peers) open.emplace_back(peer);
    {
        const unlocked others_go_on;
        block();
    }
    if (++grid.ended == grid.blocks) ring_bell();
}

int guarded_load() {
    {
        const call_in_context call("load");
        call.context().kernels_loaded = true;
    }
    return kernels_on_cpu().load();
}

}  // namespace

tutti::detail::kernel_table guarded_kernels() {
    tutti::detail::kernel_table table = kernels_on_cpu();
    table.load = guarded_load;
    table.reducer = guarded_reducer;
    return table;
}

}  // namespace test::gpu::doubles

int test::gpu::enqueue_kernel(tutti::stream_handle stream, std::function<void()> grid) {
    using namespace doubles;
    const call_in_context call("a kernel launch");
    const int device = call.context().device;
    if (call.target(stream).device != device) return invalid_handle;
    ++process().counts.kernels;
    submit(call.target(stream), [device, body = std::move(grid)]() -> step {
        return [device, body] {
            const device_access open(device);
            const unlocked others_go_on;
            body();
            return true;
        };
    });
    return 0;
}

int test::gpu::enqueue_blocks(tutti::stream_handle stream, unsigned blocks, std::function<void()> block,
                              std::function<void()> last) {
    using namespace doubles;
    const call_in_context call("a kernel launch");
    const CUctx_st& context = call.context();
    if (call.target(stream).device != context.device) return invalid_handle;
    ++process().counts.kernels;
    ++process().counts.waiting_kernels;
    submit(call.target(stream), [&context, blocks, block = std::move(block), last = std::move(last)]() -> step {
        const auto grid = std::make_shared<running_grid>(running_grid{blocks});
        return [&context, block, last, grid] {
            while (grid->threads.size() < grid->blocks)
                grid->threads.emplace_back([&context, &block, grid] { run_block(context, block, *grid); });
            if (grid->ended < grid->blocks) return false;
            grid->threads.clear();
            const device_access open(context.device);
            last();
            return true;
        };
    });
    return 0;
}
