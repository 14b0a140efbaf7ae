#include "run/job_variables.hpp"

#include <tutti/bootstrap/launch_info.hpp>
#include <tutti/os/process.hpp>
#include <tutti/os/socket.hpp>

namespace tutti::tools {
namespace {

using detail::concat;

constexpr std::string_view remedy =
    "For one job on several hosts, give each --nnodes, --node-rank and --master-addr. For a job of its own, give "
    "--nnodes 1.";

/// On loopback; empty if that is down.
std::string free_port() {
    int code = 0;
    const detail::descriptor socket = detail::listen_at(detail::loopback_endpoint(0), code);
    return socket ? concat(detail::own_endpoint(socket).port) : "";
}

void require_meant_for_one_host(const job_options& options, const detail::environment& around) {
    const auto refuse_above = [&](std::string_view name, int most) {
        if (detail::parse_number<int>(around.get(name)).value_or(most) <= most) return;
        detail::fail_usage(name, " is ", around.get(name), ", but this would start a separate job of ",
                           detail::counted(options.ranks, "rank"), ". ", remedy);
    };
    refuse_above("WORLD_SIZE", options.ranks);
    refuse_above("NODE_RANK", 0);
    if (!around.has("SLURM_STEP_ID") || around.get("SLURM_STEP_ID") == detail::interactive_step)
        refuse_above("SLURM_JOB_NUM_NODES", 1);
    refuse_above("JOB_COMPLETION_INDEX", -1);
}

}  // namespace

job_variables variables_of_job(const job_options& options, const detail::environment& around) {
    if (!options.hosts) require_meant_for_one_host(options, around);
    const int hosts = options.hosts.value_or(1);
    if (options.host >= hosts)
        detail::fail_usage("--node-rank is ", options.host, ", but --nnodes is ", hosts, "; hosts count from 0");
    if (hosts > detail::most_ranks / options.ranks)
        detail::fail_usage("a job has at most ", detail::most_ranks, " ranks");
    // torchrun's would describe a job that this one runs inside.
    job_variables set{{"WORLD_SIZE", concat(hosts * options.ranks)},
                      {"LOCAL_WORLD_SIZE", concat(options.ranks)},
                      {"NODE_RANK", concat(options.host)},
                      {"TORCHELASTIC_RUN_ID", ""},
                      {"TORCHELASTIC_USE_AGENT_STORE", ""}};
    const std::string job(detail::job_variable);
    if (hosts > 1) {
        if (options.master_address.empty())
            detail::fail_usage("--nnodes needs --master-addr, the host with --node-rank 0");
        // No name or secret that is drawn here could reach the other hosts.
        set.insert(
            {{"MASTER_ADDR", options.master_address}, {"MASTER_PORT", concat(options.master_port)}, {job, "hosts"}});
        return set;
    }
    // The address is for PyTorch's store, which must not be that of a launcher around this one. tutti needs none.
    set.insert({{"MASTER_ADDR", concat(detail::own_host_address)},
                {"MASTER_PORT", free_port()},
                {job, concat(detail::random_token())}});
    // Newcomers must find an elastic job where the user has said, and could not learn a secret that is drawn here.
    if (around.has("TUTTI_RENDEZVOUS") && around.has("TUTTI_ELASTIC") &&
        detail::parse_switch("TUTTI_ELASTIC", around.get("TUTTI_ELASTIC")))
        return set;
    set["TUTTI_RENDEZVOUS"] = "";
    if (!around.has("TUTTI_SECRET")) set["TUTTI_SECRET"] = detail::random_secret();
    return set;
}

std::string warning_of_separate_jobs(const job_options& options, const detail::environment& around) {
    for (const detail::launcher& outer : detail::launchers) {
        const bool may_span_hosts =
            outer.size_in(around) > detail::parse_number<int>(around.get(outer.local_size)).value_or(1);
        if (!options.hosts && may_span_hosts && around.has(outer.rank))
            return concat(outer.size, " is ", outer.size_in(around), ", and this starts a separate job. ", remedy);
    }
    return {};
}

}  // namespace tutti::tools
