// From a placement to a connected world, in three rounds through rank 0: who is there, who shares a host with whom,
// and whether every connection stands. Every listener is closed again before any rank returns.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/core/lean_vector.hpp"
#include "tutti/launch/meeting.hpp"
#include "tutti/launch/mesh.hpp"
#include "tutti/launch/rendezvous.hpp"
#include "tutti/launch/roster.hpp"

namespace tutti::detail {

struct connected_world {
    lean_vector<roster_entry> roster;
    lean_vector<peer_sockets> peers;
    std::vector<std::string> census;
    std::vector<std::string> addresses;  ///< at which each rank offered its host's port, if it did
};

class start_up {
public:
    [[gnu::cold]] start_up(placement self, const options& settings, exchange_function exchange, census_taker census)
        : self_(std::move(self)),
          settings_(&settings),
          census_(census),
          tcp_everywhere_(settings.transport != transport_choice::automatic),
          own_(card::of_this_rank(settings)),
          point_(self_, std::move(exchange), settings.timeout),
          door_({.job = point_.job(), .owner = own_.name}, 128 + (32 * static_cast<std::size_t>(self_.size))),
          star_(self_.rank, self_.size, settings.timeout, point_.limit()),
          patience_(self_.rank, settings) {}

    [[gnu::cold]] connected_world run() {
        try {
            return connect_all();
        } catch (const error& failure) {
            const error blamed =
                failure.ranks().empty()
                    ? error(concat("start-up failed on rank ", self_.rank, ": ", cause_of(failure)), {self_.rank})
                    : failure;
            star_.tell_failure(blamed);
            throw error(blamed);
        }
    }

private:
    connected_world connect_all() {
        make_room_for_descriptors(3 * static_cast<std::uint64_t>(self_.size));
        if (const int code = door_.listen(socket_address::local(own_.name))) fail_system("open a Unix socket", code);
        self_.rank == 0 ? point_.open(door_, own_.name) : join();

        lean_vector<card> cards;
        for (const std::string& record : all_gather(own_.encode())) cards.push_back(card::decode(record));
        point_.withdraw();
        require_same_settings(cards);

        connected_world world;
        lean_vector<residence> homes;
        for (const std::string& record : all_gather(settle(cards).encode())) {
            const residence& home = homes.push_back(residence::decode(record));
            if (home.host < 0 || home.host >= std::ssize(homes)) fail("a rank names a host that does not exist");
            world.roster.push_back({cards[homes.size() - 1].whereabouts, home.host});
            world.census.push_back(home.census);
            world.addresses.emplace_back();
            for (const endpoint& each : home.addresses)
                world.addresses.back() += concat(&each == home.addresses.data() ? "" : " ", each.text());
        }

        mesh_.emplace(mesh_builder::world{self_.rank, point_.job(), std::move(cards), std::move(homes), tcp_everywhere_,
                                          root_address_});
        serve_until_round_ends();
        door_.close();
        star_.finish_round();
        world.peers = mesh_->take();
        return world;
    }

    void join() {
        dialler::answer root = point_.find_root(patience_);
        if (root.address.family() != AF_UNIX) root_address_ = endpoint::from(root.address.get());
        root.link.post(bytes_of(hello{protocol_magic, purpose::join, self_.rank, 0, self_.size, root.says.owner}));
        star_.seat(0, std::move(root.link));
    }

    std::vector<std::string> all_gather(const std::string& record) {
        star_.contribute(record);
        serve_until_round_ends();
        std::vector<std::string> records = star_.finish_round();
        if (std::ssize(records) != self_.size) fail("rank 0 reports a world of ", records.size(), " ranks");
        return records;
    }

    void serve_until_round_ends() {
        for (bool reported = false;;) {
            // A faster rank may dial before this one knows the mesh; its call then waits with the doorman.
            const bool at_door = mesh_ || (self_.rank == 0 && seated_ < self_.size);
            while (auto guest = at_door ? door_.next_visitor() : std::nullopt) receive(std::move(*guest));
            lean_vector<pollfd> sockets;
            const deadline wake = mesh_ ? mesh_->advance(sockets, point_.limit()) : deadline();
            if (mesh_ && mesh_->connected() && !std::exchange(reported, true)) star_.contribute("");
            if (star_.round_complete()) return;
            if (at_door) door_.add_interest(sockets);
            if (self_.rank == 0 && patience_.due()) patience_.note(name_ranks(star_.missing()));
            star_.wait(std::move(sockets), wake);
        }
    }

    void receive(doorman::visitor guest) {
        const hello& says = guest.says;
        if (says.wants != purpose::join && mesh_) return mesh_->admit(std::move(guest));
        if (says.wants != purpose::join || self_.rank != 0 || says.attempt != own_.name) return;
        const bool same_world = says.world_size == self_.size && says.from > 0 && says.from < self_.size;
        if (same_world && !star_.seated(says.from)) {
            ++seated_;
            return star_.seat(says.from, std::move(guest.link));
        }
        const error clash(same_world ? concat("two processes are rank ", says.from, ". Give each its own RANK.")
                                     : concat("the world's size is ", says.world_size, " on rank ", says.from, " and ",
                                              self_.size, " on rank 0. Give every rank the same WORLD_SIZE."),
                          {says.from});
        meeting::turn_away(guest.link, clash);
        throw error(clash);
    }

    /// Finds this rank's host. The first rank on it opens its port: to the network only if there are other hosts.
    residence settle(const lean_vector<card>& cards) {
        lean_vector<core_share> cores;
        cores.reserve(cards.size());
        for (const card& each : cards) cores.push_back(each.cores);
        residence home;
        const auto here = [&](int rank) {
            return rank == self_.rank || on_this_host(cards[static_cast<std::size_t>(rank)].name);
        };
        while (!here(home.host)) ++home.host;
        abode place{self_.rank, home.host, 0, crowding_of(own_.cores, cores)};
        for (int rank = home.host; rank < self_.rank; ++rank) place.local_rank += here(rank) ? 1 : 0;
        home.census = census_(place, *settings_);
        if (home.host != self_.rank) return home;

        bool one_host = self_.rank == 0;
        for (int rank = 1; one_host && rank < self_.size; ++rank) one_host = here(rank);
        if (!door_.network() && (!one_host || tcp_everywhere_)) {
            const int code = one_host ? door_.listen(loopback_endpoint(0)) : door_.listen_everywhere(0);
            if (code != 0) fail_system("open a port", code);
        }
        const endpoint bound = door_.network().value_or(endpoint{});
        home.near = bound.loopback() ? bound : loopback_endpoint(bound.port);
        if (!one_host) home.addresses = own_addresses(bound.port);
        return home;
    }

    placement self_;
    const options* settings_;
    census_taker census_;
    bool tcp_everywhere_;
    card own_;
    rendezvous point_;
    doorman door_;
    meeting star_;
    reminder patience_;
    std::optional<mesh_builder> mesh_;
    std::optional<endpoint> root_address_;
    int seated_ = 1;
};

}  // namespace tutti::detail
