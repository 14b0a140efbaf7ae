// The functions that start a rank.
#pragma once

#include <utility>
#include <vector>

#include "tutti/api/communicator.hpp"
#include "tutti/api/runtime.hpp"

namespace tutti {

/// Joins the job that tutti run, mpirun, mpiexec, srun or torchrun started, or that RANK, WORLD_SIZE and MASTER_ADDR
/// describe, and returns once every pair of ranks is connected. With no launcher, it returns a world of one.
[[nodiscard]] inline communicator init(const options& given = {}) {
    return communicator(detail::start_from_launcher(given));
}

/// Joins a job whose ranks find each other by the program's own means. Unless it is alone, each rank calls `exchange`
/// once. No launcher's variables are read.
[[nodiscard]] inline communicator init(int rank, int size, exchange_function exchange, const options& given = {}) {
    return communicator(detail::start_by_exchange(rank, size, std::move(exchange), given, "an exchange function"));
}

/// Joins a job that is running with TUTTI_ELASTIC=1, and returns once its ranks have admitted this one in `grow`.
[[nodiscard]] inline communicator join(const options& given = {}) {
    return communicator(detail::start_as_newcomer(given));
}

/// A world for `count` threads of this process, one communicator each. They always use shared memory.
[[nodiscard]] inline std::vector<communicator> init_threads(int count, const options& given = {}) {
    std::vector<communicator> worlds;
    for (detail::group_ptr& each : detail::start_threads(count, given)) worlds.emplace_back(std::move(each));
    return worlds;
}

}  // namespace tutti
