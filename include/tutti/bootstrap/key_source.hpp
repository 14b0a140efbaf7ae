// Where a job's key comes from. Each rank works that out from its own surroundings, and never from what a peer says.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "tutti/bootstrap/home_key.hpp"
#include "tutti/bootstrap/launcher_store.hpp"
#include "tutti/core/options.hpp"

namespace tutti::detail {

/// At most one is set. With neither, and no secret, the job has no key.
struct key_source {
    std::unique_ptr<store> contacts{};  ///< rank 0 draws a key, and leaves it here in its contact
    std::string home_key{};
};

/// For a job that would find rank 0 without a store. Slurm's services come after the home folder, since a step can use
/// them only once, and a rank that never comes to PMIx's fence cannot be named.
inline key_source key_source_beside_address(const launch_info& self, duration timeout) {
    const bool slurm = self.source == launcher_kind::slurm;
    if (const std::string key = slurm ? home_key(self.home) : ""; !key.empty()) return {nullptr, key};
    try {
        if (self.service != launcher_service::none) return {make_launcher_store(self, timeout)};
    } catch (const error& failure) {
        if (failure.kind() == error_kind::timeout) throw;  // else this launcher has nothing private to offer
    }
    return {nullptr, slurm ? "" : home_key(self.home)};
}

/// `self` must outlive the result.
inline key_source find_key_source(const launch_info& self, const options& settings, exchange_function exchange) {
    switch (self.init.kind) {
        case init_kind::this_host: return {};  // each end of a Unix socket checks the other's user
        case init_kind::file:
            return {std::make_unique<file_store>(self.init.place, self.rank, !settings.secret.empty())};
        case init_kind::torch_store: return {std::make_unique<tcp_store>(self, settings.timeout)};
        case init_kind::exchange: return {std::make_unique<exchange_store>(self, std::move(exchange))};
        case init_kind::launcher: break;
        default:
            if (self.is_running) return {nullptr, self.running_key};
            return settings.secret.empty() ? key_source_beside_address(self, settings.timeout) : key_source{};
    }
    try {
        return {make_launcher_store(self, settings.timeout)};
    } catch (const error& failure) {
        fail("cannot find the ranks on other hosts through ", self.launcher, ": ", cause_of(failure),
             ". Give every rank TUTTI_RENDEZVOUS=HOST:PORT, with rank 0's host and a free port, and a TUTTI_SECRET.",
             self.source == launcher_kind::open_mpi ? " mpirun passes a variable on with -x NAME=VALUE." : "");
    }
}

}  // namespace tutti::detail
