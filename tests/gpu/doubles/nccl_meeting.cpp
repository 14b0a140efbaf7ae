#include "gpu/doubles/nccl_meeting.hpp"

#include <sys/stat.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <tutti/os/files.hpp>

#include "gpu/doubles/executor.hpp"

namespace test::gpu::doubles {
namespace {

using tutti::detail::nccl_table;

/// It fills a unique id to the last byte, so that one that was cut short on its way is caught.
struct invitation {
    static constexpr std::uint32_t intact = 0x600d1d00;

    steady::rep made_at;
    int segment_id;
    std::array<char, 112> unused{};
    std::uint32_t seal = intact;
};

/// Held from the making of an id until this process joins with it.
std::map<int, segment<meeting_place>>& unclaimed_places() { return lasting<std::map<int, segment<meeting_place>>>(); }

std::uint64_t network_namespace() {
    struct stat found{};
    return stat("/proc/thread-self/ns/net", &found) == 0 ? found.st_ino : 0;
}

/// NCCL reads it once in a process.
std::size_t host_id() {
    static const std::size_t hash = [] {
        const char* name = std::getenv("NCCL_HOSTID");
        return std::hash<std::string_view>()(name != nullptr ? name : "");
    }();
    return hash;
}

/// A zombie is dead, though a signal would find it.
bool is_alive(pid_t pid) {
    const std::string status = tutti::detail::read_file(concat("/proc/", pid, "/status"));
    return !status.empty() && status.find("State:\tZ") == std::string::npos;
}

}  // namespace

nccl_table::unique_id open_meeting() {
    auto place = segment<meeting_place>::make();
    place->made_at = steady::now().time_since_epoch().count();
    const invitation made{place->made_at, place.id()};
    unclaimed_places()[made.segment_id] = std::move(place);
    return std::bit_cast<nccl_table::unique_id>(made);
}

void meeting::join(const nccl_table::unique_id& id) {
    const auto invited = std::bit_cast<invitation>(id);
    require(invited.seal == invitation::intact, "NCCL's init has an id that make_id did not make");
    place_ = segment<meeting_place>(invited.segment_id);
    unclaimed_places().erase(invited.segment_id);
    if (!place_ || place_->made_at != invited.made_at) return leave();

    seat& own = seat_of(rank_);
    require(!own.taken.exchange(true), "rank ", rank_, " joins twice with one NCCL id");
    own.pid = getpid();
    own.bell_id = bell_id();
    own.size = size_;
    own.device = device_;
    own.network = network_namespace();
    own.host_id = host_id();
    announce(presence::joined);
}

void meeting::announce(presence now) const {
    if (place_) seat_of(rank_).is = now;
}

bool meeting::any_seat(const std::function<bool(const seat&)>& fits) const {
    return std::any_of(place_->seats.begin(), place_->seats.begin() + size_, fits);
}

bool meeting::all_joined() const {
    return place_ && !any_seat([&](const seat& each) {
               if (each.is == presence::absent) return true;
               require(each.size == size_, "NCCL's ranks disagree on their number: ", size_, " and ", each.size);
               return false;
           });
}

bool meeting::spans_networks() const {
    return any_seat([&](const seat& each) { return each.network != seat_of(rank_).network; });
}

bool meeting::has_duplicate_gpu() const {
    return any_seat([&](const seat& a) {
        return any_seat([&](const seat& b) { return &a != &b && a.shares_host_with(b) && a.device == b.device; });
    });
}

bool meeting::host_has_let_go() const {
    return !any_seat([&](const seat& each) {
        return each.is == presence::joined && each.shares_host_with(seat_of(rank_)) && is_alive(each.pid);
    });
}

void meeting::reach(std::span<const nccl_operation> group) const {
    seat& own = seat_of(rank_);
    std::uint32_t sends = 0;
    std::uint32_t receives = 0;
    for (const nccl_operation& each : group) {
        if (each.is_message()) (each.sends ? sends : receives) |= 1U << each.peer;
        if (!each.is_message()) own.reached_collective = true;
    }
    own.reached_both_at_once |= sends & ~own.reached_send & receives & ~own.reached_recv;
    own.reached_send |= sends;
    own.reached_recv |= receives;
}

bool meeting::is_connected(const nccl_operation& operation) const {
    if (!operation.is_message()) return !any_seat([](const seat& each) { return !each.reached_collective; });
    const seat& peer = seat_of(operation.peer);
    if (((operation.sends ? peer.reached_recv : peer.reached_send) & (1U << rank_)) == 0) return false;
    require((peer.reached_both_at_once >> rank_ & 1) == (seat_of(rank_).reached_both_at_once >> operation.peer & 1),
            "one of two ranks connects both directions in one group, and the other does not");
    return true;
}

chute& meeting::chute_for(verb call, int from, int to) const {
    auto& chutes = call == verb::message ? place_->for_messages : place_->for_collectives;
    return chutes.at(static_cast<std::size_t>(from)).at(static_cast<std::size_t>(to));
}

void meeting::wake(int peer) const {
    const int id = seat_of(peer).bell_id;
    const segment<bell>& found = lasting<std::map<int, segment<bell>>>().try_emplace(id, id).first->second;
    if (found) found->ring();
}

}  // namespace test::gpu::doubles
