// From a group of hosts' ranks to a group on their GPUs.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/group/group_bootstrap.hpp"
#include "tutti/group/summary.hpp"
#include "tutti/group/topology_exchange.hpp"
#include "tutti/nccl/cliques.hpp"
#include "tutti/nccl/device_state.hpp"
#include "tutti/os/rdma_adapters.hpp"

namespace tutti::detail {

/// What a rank says of its GPU.
struct gpu_info {
    std::string problem;       ///< why it has none
    std::string nccl_problem;  ///< why it has no NCCL
    std::string bus_id;
    std::string nccl_host;  ///< NCCL_HOSTID, by which NCCL takes one host for several
    int process = 0;
    std::string topology_report;

    [[nodiscard]] std::string encode() const {
        record_writer record;
        return record.put_text(problem)
            .put_text(nccl_problem)
            .put_text(bus_id)
            .put_text(nccl_host)
            .put(process)
            .put_text(topology_report)
            .bytes();
    }

    static gpu_info decode(std::string_view bytes) {
        record_reader record(bytes);
        const auto text = [&] { return std::string(record.get_text()); };
        return {text(), text(), text(), text(), record.get<int>(), text()};
    }
};

class device_start_up {
public:
    /// `ranks` carries what they have to agree on, and must outlive this.
    device_start_up(any_group& ranks, gpu_library_source libraries, abort_scope scope)
        : ranks_(&ranks),
          everyone_(ranks, call_kind::attach),
          libraries_(libraries),
          settings_(ranks.settings()),
          scope_(std::move(scope)) {}

    device_start_up(const device_start_up&) = delete;
    device_start_up& operator=(const device_start_up&) = delete;

    ~device_start_up() {
        if (!resources_) return;
        scope_.teardown->take([resources = std::move(resources_)] {
            if (resources->comm) resources->comm->abort();
        });
    }

    /// Collective. The result has a copy of the group for its own use. Every rank throws the same.
    std::unique_ptr<device_state> run(std::optional<int> wanted) {
        group_ptr copy = ranks_->split(0, self());
        scope_.reported_failures.push_back(ranks_->state().failure_flag());
        std::vector<std::string> topology_report;
        for (const std::string& bytes : everyone_.all_gather(own_info(wanted).encode()))
            topology_report.push_back(gpus_.emplace_back(gpu_info::decode(bytes)).topology_report);
        require_gpus();
        group_shape shape = shape_of_job(self(), topology_report, true, "nccl");
        shape.job = std::make_shared<const job_facts>(job_facts{shape.job->hosts, hosts().job->tuning});
        for (int rank = 0; rank < shape.size; ++rank)
            shape.localities[static_cast<std::size_t>(rank)].shm_domain = hosts().locality_of(rank).shm_domain;

        for (const int rank : hosts().local_ranks)
            scope_.has_several_gpus =
                scope_.has_several_gpus || (rank != self() && info_of(rank).process == info_of(self()).process);
        clique_finder finder(everyone_, shape, nccl_problems(), settings_, may_nccl_cross_hosts());
        resources_->comm = finder.run(nccl_, resources_->gpu, scope_);
        if (const std::optional<error> reach_error = finder.reach_error()) accept(*reach_error);
        // Streams of one context share the GPU's queues, so one that waits could hold up the one that it waits for.
        const bool shares_context = !ranks_on_gpu_of(self(), &gpu_info::process).empty();
        connectivity paths{finder.cliques(), streams_can_wait_ && !shares_context && copy->has_thread(),
                           streams_can_wait_, shares_context};
        report(shape, paths);
        return std::make_unique<device_state>(std::move(copy), std::move(resources_), scope_, std::move(shape),
                                              std::move(paths), settings_);
    }

private:
    [[nodiscard]] const group_shape& hosts() const { return ranks_->shape(); }
    [[nodiscard]] int self() const { return hosts().rank; }

    gpu_info own_info(std::optional<int> wanted) {
        const auto variables = environment::of_this_process();
        gpu_info info;
        info.nccl_host = variables.get("NCCL_HOSTID");
        info.process = getpid();
        try {
            const int visible = device::count(libraries_().cuda);
            const int in_job = hosts().locality_of(self()).local_rank;
            const device gpu(wanted.value_or(in_job % visible), libraries_());
            std::array<char, 32> bus_id{};
            gpu.check(gpu.cuda().bus_id(bus_id.data(), bus_id.size(), gpu.ordinal()), "tell its bus id");
            info.bus_id = bus_id.data();
            info.topology_report = topology_report_of(variables, visible == 1 ? in_job : gpu.ordinal(), info.bus_id);
            test_gpu(gpu);
            if (settings_.nccl != nccl_reach::off) info.nccl_problem = find_nccl();
        } catch (const error& failure) {
            info.problem = cause_of(failure);
        }
        return info;
    }

    /// Where detection finds no GPU, as without NVML, all that is known of it is its address.
    [[nodiscard]] std::string topology_report_of(const environment& variables, int gpu,
                                                 const std::string& bus_id) const {
        const int place = hosts().local_rank();
        std::string found =
            probe_topology(variables, place, settings_.topology, {}, cuda_gpu{gpu, pci_address(bus_id)});
        if (machine host = assemble({&found, 1}).host; gpus_of(host).empty()) {
            const int own = reach(host, 0, part_kind::gpu, pci_address(bus_id), pcie3_x16);
            part_at(host, own).index = gpu;
            found = write_report(host, own, place == 0);
        }
        return encode_topology_report(
            {self(), hosts().local_ranks.front(), place, a_core_each, hosts().locality_of(self()).processor},
            host_name(), found, "");
    }

    void test_gpu(const device& gpu) {
        const device::scope current(gpu);
        const beside_capture allowed(gpu.cuda());
        resources_ = std::make_shared<device_resources>(gpu, hosts().size);
        // Half, so that the other ranks are still listening when this one says so.
        const auto test = std::make_shared<self_test>(
            gpu, [ordinal = gpu.ordinal(), limit = running_deadline(settings_.timeout / 2)]() mutable {
                if (limit.passed()) fail("GPU ", ordinal, " did not finish a small test");
            });
        resources_->first_test = test;
        check_kernels(gpu, *test);
        streams_can_wait_ = streams_sync_with_host(gpu, *test, resources_->counters());
    }

    /// Returns what is wrong with it, if anything.
    std::string find_nccl() {
        nccl_ = libraries_().nccl();
        int version = 0;
        if (nccl_.version == nullptr) return "libnccl.so.2 is not installed, or not on the library path";
        if (nccl_.version(&version) == nccl_table::success && version >= nccl_table::oldest_version) return {};
        return concat("NCCL's version is ", version, ", and must be at least ", nccl_table::oldest_version);
    }

    void require_gpus() const {
        const auto first =
            std::find_if(gpus_.begin(), gpus_.end(), [](const auto& each) { return !each.problem.empty(); });
        if (first == gpus_.end()) return;
        std::vector<int> alike;
        std::vector<int> all;
        for (int rank = 0; rank < hosts().size; ++rank) {
            if (!info_of(rank).problem.empty()) all.push_back(rank);
            if (info_of(rank).problem == first->problem) alike.push_back(rank);
        }
        throw error(
            concat("rank ", self(), ": attach failed on ", ranks_->state().members().name(alike), ": ", first->problem),
            all);
    }

    [[nodiscard]] const gpu_info& info_of(int rank) const { return gpus_[static_cast<std::size_t>(rank)]; }

    /// The other ranks on a rank's GPU that are also the same in `alike`.
    template <class Field>
    [[nodiscard]] std::vector<int> ranks_on_gpu_of(int rank, Field gpu_info::* alike) const {
        std::vector<int> found;
        for (int other = 0; other < hosts().size; ++other) {
            if (other != rank && hosts().locality_of(other).host == hosts().locality_of(rank).host &&
                info_of(other).bus_id == info_of(rank).bus_id && info_of(other).*alike == info_of(rank).*alike)
                found.push_back(other);
        }
        return found;
    }

    [[nodiscard]] std::vector<std::string> nccl_problems() const {
        std::vector<std::string> each;
        for (int rank = 0; rank < hosts().size; ++rank) {
            const bool shares = !ranks_on_gpu_of(rank, &gpu_info::nccl_host).empty();
            each.push_back(shares ? "NCCL takes one rank for each GPU, and these share" : info_of(rank).nccl_problem);
        }
        return each;
    }

    /// Collective where the job encrypts. NCCL's sockets would carry the data in the clear, so only InfiniBand will do,
    /// and NCCL is told to take nothing else.
    bool may_nccl_cross_hosts() {
        if (!hosts().job->encrypts || std::ssize(hosts().local_ranks) == hosts().size) return true;
        const auto variables = environment::of_this_process();
        const bool usable = has_active_infiniband() && variables.get("NCCL_IB_DISABLE") != "1" &&
                            (!variables.has("NCCL_NET") || normalise(variables.get("NCCL_NET")) == "ib");
        const std::vector<int> all = everyone_.all_gather_values(usable ? 1 : 0);
        const std::vector<int> lacking =
            ranks_where(hosts().size, [&](int rank) { return all[static_cast<std::size_t>(rank)] == 0; });
        if (lacking.empty()) {
            setenv("NCCL_NET", "IB", 0);  // NOLINT(concurrency-mt-unsafe): as in nccl/interfaces.hpp
        } else if (settings_.nccl == nccl_reach::all) {
            accept(error("NCCL is not used between hosts, since the data must be encrypted and there is no InfiniBand",
                         lacking));
        }
        return lacking.empty();
    }

    /// RoCE does not count, as it can be routed anywhere.
    static bool has_active_infiniband() {
        return std::ranges::any_of(rdma_adapters("/sys"), &rdma_adapter::has_infiniband);
    }

    void accept(const error& reach_error) const {
        if (!settings_.fallback) {
            throw error(concat("rank ", self(), ": ", cause_of(reach_error),
                               "\nTUTTI_FALLBACK=0 forbids the path through host memory."),
                        reach_error.ranks());
        }
        if (self() != 0) return;
        log(settings_.log, log_level::warn,
            concat(cause_of(reach_error),
                   "\nSome data will go through host memory, which is slower. TUTTI_FALLBACK=0 makes this an error."));
    }

    void report(const group_shape& shape, const connectivity& paths) const {
        if (!streams_can_wait_) {
            log(settings_.log, log_level::warn,
                concat("rank ", self(), ": the streams of GPU ", resources_->gpu.ordinal(),
                       " cannot wait for the host, so calls will block, and only synchronize will notice one that is "
                       "stuck"));
        }
        if (self() == 0 && settings_.log >= log_level::info)
            log(settings_.log, log_level::info,
                concat(counted(shape.size, "rank"), " on GPUs", describe_hosts(shape), "\n", paths.describe()));
    }

    any_group* ranks_;
    group_bootstrap everyone_;
    gpu_library_source libraries_;
    options settings_;
    abort_scope scope_;
    std::shared_ptr<device_resources> resources_;
    nccl_table nccl_;
    bool streams_can_wait_ = false;
    std::vector<gpu_info> gpus_;
};

}  // namespace tutti::detail
