// All that `tutti-mpi` adds to `tutti`.
#include <tutti/mpi.hpp>

#include "bench/launch.hpp"

tutti::communicator tutti::tools::init_over_mpi(const options& settings) {
    return communicator(detail::access::group_of(mpi::init(settings)));
}
