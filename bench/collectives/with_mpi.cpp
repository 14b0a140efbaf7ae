#include "implementation.hpp"

#if defined(TUTTI_BENCH_MPI)
#include <mpi.h>

#include <memory>
#include <tutti/mpi.hpp>
#endif

namespace bench {

#if defined(TUTTI_BENCH_MPI)

namespace {

struct mpi_scope {
    mpi_scope() {
        MPI_Initialized(&was_running);
        if (was_running == 0) MPI_Init(nullptr, nullptr);
        // NOLINTNEXTLINE(readability-non-const-parameter): the type is MPI's
        const auto add = [](void* from, void* into, int* count, MPI_Datatype* /*type*/) {
            add_arrays(static_cast<float*>(into), static_cast<float*>(from), static_cast<std::size_t>(*count));
        };
        MPI_Op_create(add, 1, &own);
    }

    mpi_scope(const mpi_scope&) = delete;
    mpi_scope& operator=(const mpi_scope&) = delete;

    ~mpi_scope() {
        if (was_running == 0) MPI_Finalize();
    }

    int was_running = 0;
    MPI_Op own = MPI_OP_NULL;
};

call mpi_call(const task& work, int rank, int ranks, MPI_Op own) {
    const float* in = work.in.data();
    float* out = work.out.data();
    const auto count = static_cast<int>(work.out.size());
    const int block = count / ranks;
    switch (work.kind) {
        case collective::all_reduce:
            return [=] { MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); };
        case collective::broadcast: return [=] { MPI_Bcast(out, count, MPI_FLOAT, 0, MPI_COMM_WORLD); };
        case collective::all_gather:
            return [=] { MPI_Allgather(in, block, MPI_FLOAT, out, block, MPI_FLOAT, MPI_COMM_WORLD); };
        case collective::reduce_scatter:
            return [=] { MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); };
        case collective::all_to_all:
            return [=] { MPI_Alltoall(in, block, MPI_FLOAT, out, block, MPI_FLOAT, MPI_COMM_WORLD); };
        case collective::reduce: return [=] { MPI_Reduce(in, out, count, MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD); };
        case collective::gather:
            return [=] { MPI_Gather(in, block, MPI_FLOAT, out, block, MPI_FLOAT, 0, MPI_COMM_WORLD); };
        case collective::scatter:
            return [=] { MPI_Scatter(in, count, MPI_FLOAT, out, count, MPI_FLOAT, 0, MPI_COMM_WORLD); };
        case collective::scan: return [=] { MPI_Scan(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); };
        case collective::exclusive_scan: return [=] { MPI_Exscan(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); };
        case collective::send_recv:
            return [=] {
                MPI_Sendrecv(in, count, MPI_FLOAT, (rank + 1) % ranks, 0, out, count, MPI_FLOAT,
                             (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            };
        case collective::min_with_rank:
            return [=] { MPI_Allreduce(MPI_IN_PLACE, out, count / 2, MPI_FLOAT_INT, MPI_MINLOC, MPI_COMM_WORLD); };
        case collective::array_operator:
            return [=] { MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_FLOAT, own, MPI_COMM_WORLD); };
        default: return [] { MPI_Barrier(MPI_COMM_WORLD); };
    }
}

}  // namespace

tutti::communicator start_world() {
    if (tutti::detail::environment::of_this_process().get("TUTTI_TRANSPORT") != "mpi") return tutti::init();
    return tutti::communicator(tutti::detail::access::group_of(tutti::mpi::init()));
}

/// Only under MPI's own launcher: under any other, each process would start a world of one.
std::vector<implementation> with_mpi(tutti::communicator& world) {
    const auto variables = tutti::detail::environment::of_this_process();
    if (!variables.has("OMPI_COMM_WORLD_SIZE") && !variables.has("PMI_SIZE")) return {};
    const auto scope = std::make_shared<mpi_scope>();
    return {
        {"MPI", [scope, &world](const task& work) { return mpi_call(work, world.rank(), world.size(), scope->own); }}};
}

#else

tutti::communicator start_world() { return tutti::init(); }
std::vector<implementation> with_mpi(tutti::communicator& /*world*/) { return {}; }

#endif

}  // namespace bench
