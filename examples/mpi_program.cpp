// A plain MPI program that hands one call to tutti:  mpirun -n 4 tutti-mpi-program
#include <mpi.h>

#include <cstdio>
#include <tutti/mpi.hpp>
#include <vector>

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    auto world = tutti::mpi::wrap(MPI_COMM_WORLD);

    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int count = rank == 0 ? 1'000'000 : 0;
    MPI_Bcast(&count, 1, MPI_INT, 0, MPI_COMM_WORLD);
    std::vector<float> values(static_cast<std::size_t>(count), static_cast<float>(rank + 1));

    // This was MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD).
    world.all_reduce(values, tutti::sum);

    if (rank == 0) std::printf("the sum is %g\n", values.back());
    MPI_Finalize();
}
