#include <tutti/mpi/transfer.hpp>

int main() {
    int started = 0;
    tutti::detail::check_mpi(MPI_Initialized(&started), "MPI_Initialized");
    return started;
}
