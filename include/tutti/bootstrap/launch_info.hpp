// This process's rank, the job's size and the rendezvous, as a pure function of the environment.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/bootstrap/launchers.hpp"
#include "tutti/bootstrap/slurm.hpp"
#include "tutti/bootstrap/world_of_one.hpp"
#include "tutti/core/environment.hpp"

namespace tutti::detail {

inline constexpr int most_ranks = 1 << 20;
inline constexpr int torch_default_port = 29500;

enum class init_kind : std::uint8_t {
    this_host,    ///< an abstract Unix socket, named after the job
    address,      ///< rank 0 listens at `place` and `port`
    slurm,        ///< rank 0 listens on one of the nodes in the list `place`, at `port` or one derived from the job
    torch_store,  ///< torchrun listens at `place` and `port`, and rank 0 leaves its own address in that store
    file,         ///< rank 0 leaves its address in the file `place`
    launcher,     ///< rank 0 leaves its address with the launcher's service
    exchange,     ///< the user passes it on
};

/// What the launcher offers for passing a text on in private.
enum class launcher_service : std::uint8_t { none, pmi, pmix_publish, pmix_fence };

struct init_method {
    init_kind kind = init_kind::this_host;
    std::string place{};
    std::uint16_t port = 0;

    /// A host's own name often resolves to a loopback address, so only one that is spelt as such counts.
    [[nodiscard]] bool is_loopback() const {
        return kind == init_kind::address && (place == "localhost" || place == "::1" || place.starts_with("127."));
    }
};

struct launch_info {
    int rank = 0;
    int size = 1;
    launcher_kind source = launcher_kind::variables;
    std::string_view launcher = "no launcher";
    std::string job{};  ///< the same on every rank; empty where the launcher gives jobs no name
    init_method init{};
    std::string warning{};
    std::string named_host{};  ///< the one that the user named for meeting, whose network the data keeps to
    launcher_service service = launcher_service::none;
    int pmi_socket = -1;
    std::string home{};
    std::uint64_t allocation = 0;
    bool shows_status = true;
    bool is_running = false;        ///< it stands for the open rendezvous of a job that has started
    std::string running_key{};      ///< the home folder's, read once, so that such a job cannot lose it
    std::function<void()> check{};  ///< called while start-up waits, which it may end by throwing
};

/// In the order in which rank 0 tries them.
inline std::vector<std::uint16_t> ports_to_meet_at(const launch_info& self) {
    std::vector<std::uint16_t> ports;
    if (self.init.port != 0) ports.push_back(self.init.port);
    // Below the ports that Linux hands out by itself, and different for jobs that share a host.
    for (std::uint64_t drawn = digest(self.job); self.init.kind == init_kind::slurm && ports.size() < 3; drawn /= 10000)
        ports.push_back(static_cast<std::uint16_t>(15000 + (drawn % 10000)));
    return ports;
}

/// "host:port", "[v6]:port" or "file:PATH".
inline init_method parse_rendezvous(std::string_view text) {
    constexpr std::string_view file_prefix = "file:";
    if (text.starts_with(file_prefix) && text.size() > file_prefix.size()) {
        return {init_kind::file, std::string(text.substr(file_prefix.size()))};
    }
    const std::size_t colon = text.rfind(':');
    std::string_view host = text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) host = host.substr(1, host.size() - 2);
    const std::uint16_t port = parse_number<std::uint16_t>(text.substr(colon + 1)).value_or(0);
    if (colon == std::string_view::npos || host.empty() || port == 0 ||
        host.find_first_of(bracketed ? "/ " : ":/ ") != std::string_view::npos) {
        fail_usage("TUTTI_RENDEZVOUS is \"", text, "\", but must be host:port, [IPv6 address]:port or file:PATH");
    }
    return {init_kind::address, std::string(host), port};
}

/// PyTorch's store listens at `store_port` for as long as the job runs.
inline void require_port_apart(std::uint16_t own_port, int store_port) {
    if (own_port != 0 && own_port == store_port)
        fail_usage("TUTTI_PORT is ", own_port,
                   ", which is the port of PyTorch's own store. Choose another, and let both in.");
}

inline std::string_view launcher_name(const launcher& source, const environment& variables) {
    switch (source.kind) {
        case launcher_kind::open_mpi: return "Open MPI's mpirun";
        case launcher_kind::hydra: return "Hydra's mpiexec";
        case launcher_kind::slurm: return "srun";
        default:
            if (variables.has("TORCHELASTIC_RUN_ID")) return "torchrun";
            return variables.has(job_variable) ? "tutti run" : "RANK and WORLD_SIZE";
    }
}

inline std::string master_address(const launcher& source, const environment& variables) {
    std::string_view master = variables.get("MASTER_ADDR");
    // That of a `tutti run` around this launcher says nothing about its hosts.
    if (source.kind != launcher_kind::variables && variables.has(job_variable) && master == own_host_address) return {};
    if (master.starts_with('[') && master.ends_with(']')) master = master.substr(1, master.size() - 2);
    return concat(master);
}

inline launcher_service service_of(const launcher& source, const environment& variables) {
    if (source.kind == launcher_kind::variables) return launcher_service::none;
    if (source.kind == launcher_kind::open_mpi)
        return variables.has("PMIX_NAMESPACE") ? launcher_service::pmix_publish : launcher_service::none;
    // Under srun, those of a launcher around it would have no place among Slurm's.
    const bool slurm = source.kind == launcher_kind::slurm;
    if (variables.has("PMI_FD") && (!slurm || variables.has("PMI_JOBID"))) return launcher_service::pmi;
    // Slurm 22.05 ends a heterogeneous step at its first fence, unless the components are in the order of the nodes.
    const bool fence =
        slurm && variables.get("PMIX_NAMESPACE").starts_with("slurm.") && !variables.has("SLURM_HET_SIZE");
    return fence ? launcher_service::pmix_fence : launcher_service::none;
}

inline init_method default_init_method(const launcher& source, const launch_info& self, const environment& variables) {
    const std::string_view nodes = source.kind == launcher_kind::slurm ? variables.get("SLURM_STEP_NODELIST") : "";
    const auto port = variables.number("MASTER_PORT", 1, 65535);
    const std::string& master = self.named_host;
    if (std::count(master.begin(), master.end(), ':') == 1) {
        fail_usage("MASTER_ADDR is \"", master, "\", but must be a host alone; the port goes in MASTER_PORT");
    }
    if (nodes.empty() ? variables.number(source.local_size, 1, self.size) == self.size
                      : expand_slurm_nodes(nodes).size() == 1) {
        return {init_kind::this_host, concat(master, ":", port.value_or(0))};
    }
    if (!nodes.empty()) return {init_kind::slurm, concat(nodes), static_cast<std::uint16_t>(port.value_or(0))};
    if (master.empty() && self.service != launcher_service::none) return {init_kind::launcher};
    if (master.empty()) {
        fail_usage("this job of ", self.size, " ranks (from ", self.launcher,
                   ") may span hosts, and nothing says where ",
                   "rank 0 is. Give every rank TUTTI_RENDEZVOUS=HOST:PORT, with rank 0's host and a free port, or ",
                   "TUTTI_RENDEZVOUS=file:PATH on a shared file system, or MASTER_ADDR.",
                   source.kind == launcher_kind::open_mpi ? " mpirun passes a variable on with -x NAME=VALUE." : "");
    }
    const bool store = variables.get("TORCHELASTIC_USE_AGENT_STORE") == "True";
    return {store ? init_kind::torch_store : init_kind::address, master,
            static_cast<std::uint16_t>(port.value_or(torch_default_port))};
}

/// Where the launcher gives jobs no name, or the same to all, the scheduler around it may. torchrun's store brings
/// together only the ranks of one job, which may span allocations.
inline std::uint64_t allocation_of(const launcher& source, const environment& variables) {
    if (source.kind != launcher_kind::hydra &&
        (source.kind != launcher_kind::variables || variables.has("TORCHELASTIC_RUN_ID")))
        return 0;
    for (const std::string_view id : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"}) {
        if (variables.has(id)) return digest(variables.get(id));
    }
    return 0;
}

inline void read_rank_and_size(launch_info& self, const launcher& source, const environment& variables) {
    const auto size = variables.number(source.size, 1, most_ranks);
    const auto rank = variables.number(source.rank, 0, most_ranks - 1);
    if (!size || (!rank && *size > 1)) {
        fail_usage(
            size ? source.size : source.rank, " is ", size ? *size : rank.value_or(0), ", but ",
            size ? source.rank : source.size, " is not set. Give every process both, or neither to run alone.",
            size && variables.has("JOB_COMPLETION_INDEX") ? " In an indexed Job, RANK is JOB_COMPLETION_INDEX." : "");
    }
    self.size = *size;
    self.rank = rank.value_or(0);
    if (self.rank >= self.size) {
        fail_usage(source.rank, " is ", self.rank, ", but ", source.size, " is ", self.size, "; ranks count from 0");
    }
}

/// Takes everything from one launcher, never a mix. `rendezvous` overrides where that launcher's ranks would meet.
inline launch_info find_launch_info(const environment& variables, std::string_view rendezvous,
                                    ancestry_reader read_ancestry) {
    launch_info self;
    if (!rendezvous.empty()) self.init = parse_rendezvous(rendezvous);
    const launcher* source = innermost_launcher(variables, read_ancestry);
    if (source == nullptr) {
        require_meant_to_be_alone(variables, rendezvous);
        if (variables.has("MASTER_ADDR"))
            self.warning = "running alone because WORLD_SIZE is not set, though MASTER_ADDR is";
        return self;
    }
    read_rank_and_size(self, *source, variables);
    if (self.size == 1 && source->kind == launcher_kind::slurm) require_step_of_one_is_meant(variables);
    for (const launcher& other : launchers) {
        if (self.size > 1 || other.size_in(variables) <= 1) continue;
        self.warning = concat("running alone because ", source->size, " is 1, though ", other.size, " is ",
                              other.size_in(variables));
    }
    self.source = source->kind;
    self.launcher = launcher_name(*source, variables);
    self.job = concat(variables.get(source->job[0]), "/", variables.get(source->job[1]));
    self.allocation = allocation_of(*source, variables);
    self.named_host = self.init.kind == init_kind::address ? self.init.place : master_address(*source, variables);
    self.service = service_of(*source, variables);
    self.pmi_socket = parse_number<int>(variables.get("PMI_FD")).value_or(-1);
    self.home = variables.get("HOME");
    if (rendezvous.empty() && self.size > 1) self.init = default_init_method(*source, self, variables);
    return self;
}

}  // namespace tutti::detail
