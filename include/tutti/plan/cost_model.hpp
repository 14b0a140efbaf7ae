// What it costs to move data between ranks. Times are whole picoseconds, so that every rank comes to the same choice
// whatever its compiler makes of floating point.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tutti/algorithm/schedule_generator.hpp"
#include "tutti/plan/processor_layout.hpp"
#include "tutti/topology/speeds.hpp"

namespace tutti::detail {

using picoseconds = std::uint64_t;

inline constexpr picoseconds nanosecond = 1000;
inline constexpr picoseconds microsecond = 1000 * nanosecond;

constexpr picoseconds time_per_kibibyte(bandwidth speed) { return kibibyte * microsecond / std::max(speed, 1U); }

/// Time for which a rank's processor is busy.
struct cpu_overhead {
    picoseconds per_message = 0;
    picoseconds per_kibibyte = 0;
};

struct message_cost {
    picoseconds latency = 0;  ///< the rest of the time from a send to its receive
    cpu_overhead sending;
    cpu_overhead receiving;
    bool written_once = false;             ///< further readers of a message cost its sender only `per_message`
    picoseconds recv_copy_a_kibibyte = 0;  ///< for data to be reduced, where it cannot be read as it lies
};

enum class link_kind : std::uint8_t { shared_memory, loopback, nvlink, pcie, caches, nodes, sockets, network };

/// One direction of something that all messages on it share.
struct physical_link {
    link_kind kind;
    picoseconds per_kibibyte;  ///< 0 where only processors set the pace
};

class cost_model {
public:
    virtual ~cost_model() = default;

    [[nodiscard]] virtual const message_cost& between(int from, int to) const = 0;

    /// Appends the links that a message takes, as indices into `links`.
    virtual void route(int from, int to, std::vector<int>& taken) const = 0;

    /// An order of the ranks that suits the algorithm which runs inside the islands.
    [[nodiscard]] virtual rank_layout arrange(const algorithm_entry& innermost) const = 0;

    /// The most that a message may hold, where a rank has up to `fan` of them in a round.
    [[nodiscard]] virtual std::size_t largest_piece(std::size_t fan) const = 0;

    /// The time that TCP adds to `busy` where a host receives from `fan_in` others at once, which overflows the queue
    /// of its switch port. NCCL's networks are taken to drop nothing.
    [[nodiscard]] std::uint64_t lost_to_incast(std::uint64_t busy, std::size_t fan_in) const {
        return on_gpus ? 0 : busy / 8 * static_cast<std::uint64_t>(std::bit_width(fan_in / 8));
    }

    /// From 0 up to `nodes`, over all hosts.
    [[nodiscard]] virtual int node_of(int /*rank*/) const { return 0; }

    rank_layout layout;
    int nodes = 0;           ///< of NUMA, where the model knows them
    std::string transports;  ///< as a tuning table names them
    std::vector<physical_link> links;
    bool on_gpus = false;
    bool islands_matter = false;  ///< whether an island's ranks are nearer to each other than to the rest of the host
    picoseconds per_call = 0;
    picoseconds per_launch = 0;  ///< of a group of transfers on a stream
    picoseconds per_kernel = 0;
    picoseconds reducing_a_kibibyte = 0;  ///< beyond receiving it, where data streams: a lone slice is in cache already
    picoseconds waiting_for_a_core = 0;   ///< the least that a round takes
};

/// For data in host memory, which goes through shared memory or the network whatever joins the GPUs.
/// docs/algorithms.md says how the figures were found.
class host_cost_model final : public cost_model {
public:
    /// `group` must outlive the model.
    explicit host_cost_model(const group_shape& group) : group_(&group), over_mpi_(group.network == "mpi") {
        constexpr bandwidth ten_gigabits = 1250;
        constexpr bandwidth least_with_rdma = 4 * ten_gigabits;
        constexpr picoseconds process_switch = 3 * microsecond;
        layout = rank_layout_of(group);
        transports = group.transports();
        per_call = 80 * nanosecond;
        reducing_a_kibibyte = time_per_kibibyte(20'000);
        if (group.oversubscribed())
            waiting_for_a_core = process_switch * static_cast<picoseconds>(group.oversubscription) / a_core_each;
        for (std::size_t at = 1; at < layout.order.size(); ++at) {
            const rank_locality& before = group.locality_of(layout.order[at - 1]);
            const rank_locality& place = group.locality_of(layout.order[at]);
            islands_matter = islands_matter || (place.host == before.host && place.shm_domain != before.shm_domain &&
                                                group.largest_shm_domain > 1);
        }
        if (!islands_matter) layout = processor_layout_of(group, layout);
        islands_matter = islands_matter || !layout.by_processor.empty();
        links = {{link_kind::shared_memory, 0}, {link_kind::loopback, 0}};
        for (const machine& host : group.job->hosts) {
            bandwidth fastest = 0;
            for (const part& each : host.parts) fastest = std::max(fastest, each.port);
            const std::size_t index = (links.size() / 2) - 1;
            if (index < group.job->path_speeds.size() && group.job->path_speeds[index] > 0)
                fastest = group.job->path_speeds[index];
            const physical_link port{link_kind::network, time_per_kibibyte(fastest > 0 ? fastest : ten_gigabits)};
            links.insert(links.end(), 2, port);
            has_rdma_ = has_rdma_ && fastest >= least_with_rdma;
            // Nothing goes on with a piece until all of it has come, and a network is often slower than its cards say.
            const std::size_t in_time = std::bit_floor(110 * microsecond / port.per_kibibyte) * kibibyte;
            if (layout.hosts() > 1) network_piece_ = std::min(network_piece_, std::max(in_time, network_piece / 4));
        }
        add_processor_links();
    }

    [[nodiscard]] const message_cost& between(int from, int to) const override {
        static constexpr message_cost shared_memory{130 * nanosecond,
                                                    {10 * nanosecond, time_per_kibibyte(25'000)},
                                                    {10 * nanosecond, time_per_kibibyte(20'000)},
                                                    true};
        static constexpr message_cost sockets{2 * microsecond,
                                              {10 * microsecond, time_per_kibibyte(2'000)},
                                              {4 * microsecond, time_per_kibibyte(4'000)},
                                              false,
                                              time_per_kibibyte(8'000)};
        // MPI gets one copy of a piece for all its readers, and makes another where it arrives.
        static constexpr message_cost mpi_in_host{250 * nanosecond,
                                                  {150 * nanosecond, time_per_kibibyte(25'000)},
                                                  {100 * nanosecond, time_per_kibibyte(10'000)},
                                                  true,
                                                  time_per_kibibyte(20'000)};
        static constexpr message_cost mpi_by_rdma{2 * microsecond, mpi_in_host.sending, mpi_in_host.receiving, true,
                                                  mpi_in_host.recv_copy_a_kibibyte};
        static constexpr message_cost mpi_by_tcp{
            sockets.latency + (3 * microsecond),
            {sockets.sending.per_message, sockets.sending.per_kibibyte + mpi_in_host.sending.per_kibibyte},
            sockets.receiving,
            false,
            sockets.recv_copy_a_kibibyte};
        const rank_locality& source = group_->locality_of(from);
        const rank_locality& target = group_->locality_of(to);
        if (source.shm_domain == target.shm_domain) return shared_memory;
        if (!over_mpi_) return sockets;
        if (source.host == target.host) return mpi_in_host;
        return has_rdma_ ? mpi_by_rdma : mpi_by_tcp;
    }

    void route(int from, int to, std::vector<int>& taken) const override {
        const rank_locality& source = group_->locality_of(from);
        const rank_locality& target = group_->locality_of(to);
        if (source.host == target.host) {
            taken.push_back(source.shm_domain == target.shm_domain ? 0 : 1);
            for (std::size_t level = level_between(source.processor, target.processor); level < processor_levels.size();
                 ++level) {
                const int out = parts_[static_cast<std::size_t>(from)].first_link[level];
                const int in = parts_[static_cast<std::size_t>(to)].first_link[level];
                if (out >= 0 && in >= 0) taken.insert(taken.end(), {out, in + 1});
            }
        } else {
            taken.push_back(2 + (2 * source.host));
            taken.push_back(3 + (2 * target.host));
        }
    }

    [[nodiscard]] int node_of(int rank) const override { return parts_[static_cast<std::size_t>(rank)].node; }

    [[nodiscard]] rank_layout arrange(const algorithm_entry& /*innermost*/) const override { return layout; }

    /// A round's pieces must fit the staging space of shared memory, and scratch space must stay small.
    [[nodiscard]] std::size_t largest_piece(std::size_t fan) const override {
        constexpr std::size_t smallest = 4 * kibibyte;
        const auto sharing = static_cast<std::size_t>(group_->largest_shm_domain);
        const bool near = group_->all_share_memory();
        const std::size_t staged = near ? shared_piece(sharing) : largest_message / sharing;
        const std::size_t share = std::max(std::min(staged, 8 * mebibyte / fan) / smallest * smallest, smallest);
        return near ? share : std::min(share, network_piece_);
    }

private:
    struct processor_parts {
        std::array<int, processor_levels.size()> first_link{};  ///< out of each, or -1; the next leads into it
        int node = 0;
    };

    /// A socket, a node and a cache each have one link out and one in.
    void add_processor_links() {
        constexpr std::array<physical_link, processor_levels.size()> by_level{
            {{link_kind::sockets, time_per_kibibyte(between_sockets)},
             {link_kind::nodes, time_per_kibibyte(between_nodes)},
             {link_kind::caches, time_per_kibibyte(between_caches)}}};
        std::map<std::vector<int>, int> link_of_part;
        std::map<std::vector<int>, int> number_of_node;
        for (const rank_locality& place : group_->localities) {
            processor_parts& own = parts_.emplace_back();
            std::vector<int> name{place.host};
            for (std::size_t level = 0; level < by_level.size(); ++level) {
                name.push_back(place.processor.*processor_levels[level].part);
                const int next = name.back() == processor_place::none ? -1 : static_cast<int>(links.size());
                own.first_link[level] = link_of_part.try_emplace(name, next).first->second;
                if (own.first_link[level] == std::ssize(links)) links.insert(links.end(), 2, by_level[level]);
            }
            name.pop_back();
            own.node = number_of_node.try_emplace(name, nodes).first->second;
            nodes = static_cast<int>(number_of_node.size());
        }
    }

    const group_shape* group_;
    std::vector<processor_parts> parts_;  // by rank
    bool over_mpi_;
    std::size_t network_piece_ = network_piece;
    bool has_rdma_ = true;  ///< a guess from the speed of every host's cards: MPI does not tell what it uses
};

}  // namespace tutti::detail
