#include "gpu/plain_nccl.hpp"

#include <exception>
#include <tutti/nccl/own_collective.hpp>

namespace tutti::tools {

using detail::nccl_table;

plain_nccl::plain_nccl(communicator& world, const mirror& memory)
    : memory_(&memory),
      timeout_(detail::access::group_of(world)->settings().timeout),
      alarm_(world.rank(), printer_),
      current_(memory.gpu()),
      comm_(std::make_shared<detail::nccl_handle>(detail::linked_gpu_libraries().nccl(), memory.gpu())) {
    nccl_table::unique_id id{};
    if (world.rank() == 0) check(comm_->nccl().make_id(&id), "ncclGetUniqueId");
    world.broadcast(id.bytes, 0);
    within_timeout([&] { check(comm_->init(id, world.rank(), world.size()), "ncclCommInitRankConfig"); });
}

plain_nccl::~plain_nccl() {
    teardown_.take([comm = comm_, flushes = std::uncaught_exceptions() == 0] { comm->end(flushes); });
}

void plain_nccl::all_reduce(const bench_case& current) const {
    const bench_case::what& asked = current.asked();
    const detail::nccl_arithmetic as = detail::nccl_arithmetic_for(asked.type->reducing.type, asked.op).value();
    check(comm_->nccl().all_reduce(memory_->on_device(current.in()).data(), memory_->on_device(current.out()).data(),
                                   asked.count, as.type, as.op, comm_->get(), memory_->stream()),
          "ncclAllReduce");
}

void plain_nccl::check(int result, std::string_view function) const {
    if (result == nccl_table::in_progress)
        detail::fail("plain NCCL is timed in its blocking mode. Unset NCCL_COMM_BLOCKING.");
    if (result != nccl_table::success) detail::fail(function, " failed: ", comm_->explain(result));
}

}  // namespace tutti::tools
