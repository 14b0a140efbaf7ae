#include <tutti/tutti.h>

#include <memory>
#include <stdexcept>

#include "implementation.hpp"

namespace bench {
namespace {

void require_ok(tutti_status status) {
    if (status != TUTTI_OK) throw std::runtime_error(tutti_error_message());
}

#define CALL(name, ...) [=] { require_ok(tutti_##name(world, __VA_ARGS__, nullptr)); }

call c_call(tutti_comm* world, const task& work) {
    const float* in = work.in.data();
    float* out = work.out.data();
    const std::size_t count = work.out.size();
    const int rank = tutti_rank(world);
    const int ranks = tutti_size(world);
    const std::size_t block = count / static_cast<std::size_t>(ranks);
    const auto add = [](void* into, const void* from, std::size_t length, void* /*context*/) {
        add_arrays(static_cast<float*>(into), static_cast<const float*>(from), length);
    };
    tutti_op own = 0;
    require_ok(tutti_op_create(world, add, nullptr, 1, &own));
    switch (work.kind) {
        case collective::all_reduce: return CALL(all_reduce, out, out, count, TUTTI_FLOAT32, TUTTI_SUM);
        case collective::broadcast: return CALL(broadcast, out, count, TUTTI_FLOAT32, 0);
        case collective::all_gather: return CALL(all_gather, in, out, block, TUTTI_FLOAT32);
        case collective::all_to_all: return CALL(all_to_all, in, out, block, TUTTI_FLOAT32);
        case collective::reduce_scatter: return CALL(reduce_scatter, in, out, count, TUTTI_FLOAT32, TUTTI_SUM);
        case collective::reduce: return CALL(reduce, in, out, count, TUTTI_FLOAT32, TUTTI_SUM, 0);
        case collective::gather: return CALL(gather, in, out, block, TUTTI_FLOAT32, 0);
        case collective::scatter: return CALL(scatter, in, out, count, TUTTI_FLOAT32, 0);
        case collective::scan: return CALL(scan, in, out, count, TUTTI_FLOAT32, TUTTI_SUM);
        case collective::exclusive_scan: return CALL(exclusive_scan, in, out, count, TUTTI_FLOAT32, TUTTI_SUM);
        case collective::send_recv:
            return CALL(send_recv, in, count, (rank + 1) % ranks, out, count, (rank + ranks - 1) % ranks,
                        TUTTI_FLOAT32);
        case collective::min_with_rank:
            return CALL(all_reduce, out, out, count / 2, TUTTI_FLOAT32_WITH_RANK, TUTTI_MIN);
        case collective::array_operator: return CALL(all_reduce, out, out, count, TUTTI_FLOAT32, own);
        default: return [=] { require_ok(tutti_barrier(world, nullptr)); };
    }
}

#undef CALL

}  // namespace

implementation with_c() {
    tutti_comm* started = nullptr;
    require_ok(tutti_init(&started));
    const std::shared_ptr<tutti_comm> world(started, tutti_destroy);
    return {"C", [world](const task& work) { return c_call(world.get(), work); }};
}

}  // namespace bench
