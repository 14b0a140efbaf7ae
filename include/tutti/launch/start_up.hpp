// From a placement to a connected world, in rounds through rank 0: who is there, who shares a host with whom, which
// paths between hosts work, and whether every connection stands. Every listener is closed before its rank returns.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/core/lean_vector.hpp"
#include "tutti/launch/mesh.hpp"
#include "tutti/launch/path_scout.hpp"
#include "tutti/launch/reception.hpp"
#include "tutti/launch/rendezvous.hpp"
#include "tutti/launch/residence.hpp"

namespace tutti::detail {

/// What the layers above have start-up do for them, while it still watches every rank.
struct start_up_requests {
    census_taker census;
    /// The sizes of the memory that the `neighbours` ranks of one host share.
    lean_vector<std::size_t> (*memory_sizes)(std::size_t ranks, std::size_t neighbours, const options&);
    /// A failure, as a message for the control link of a rank whose start-up is over.
    std::string (*last_word)(int rank, const error&);
    bool (*is_last_word)(std::string_view message);
};

class start_up {
public:
    [[gnu::cold]] start_up(const placement& self, const options& settings, exchange_function exchange,
                           start_up_requests requests, network_findings& found)
        : self_(&self),
          settings_(&settings),
          requests_(requests),
          found_(&found),
          card_(card::of_this_rank(settings)),
          own_{digest(self.job), card_.name, settings.secret, card_.whereabouts},
          point_(self, own_, std::move(exchange), settings.timeout),
          door_(own_, 128 + (64 * static_cast<std::size_t>(self.size))),
          star_(self.rank, self.size, settings.timeout),
          desk_(self, own_, settings.log, star_),
          patience_(self.rank, settings) {}

    /// Returns the finished mesh.
    [[gnu::cold]] mesh_builder run() {
        try {
            meet();
            settle();
            find_routes();
            connect();
            return std::move(*mesh_);
        } catch (const error& failure) {
            throw give_up(failure);
        }
    }

private:
    /// For what is opened in passing during start-up, and for good just after it.
    static constexpr std::size_t spare_descriptors = 4;

    void meet() {
        make_room_for_descriptors(3 * static_cast<std::uint64_t>(self_->size));
        if (self_->rank != 0) join();
        door_.listen_on_host();
        if (self_->rank == 0) point_.open(door_, settings_->port);
        open_ = true;
        found_->job.rank = self_->rank;
        for (const std::string& record : all_gather(card_.encode())) found_->job.cards.push_back(card::decode(record));
        point_.withdraw();
        require_same_settings(found_->job);
    }

    void join() {
        dialler& root = point_.find_root(patience_, star_.roll().time);
        challenge& call = root.call();
        if (root.address().family() != AF_UNIX) {
            if (!root.adopted()) root_address_ = endpoint::from(root.address().get());
            towards_root_ = own_endpoint(call.link.socket());
        }
        star_.seat(0, std::move(call.link), call.note);
        point_.hang_up();
    }

    void settle() {
        require_spare_descriptors(spare_descriptors);
        job_map& job = found_->job;
        const bool all_here = self_->meeting.kind == venue::this_host;
        const abode place = find_abode(job, all_here);
        residence own{.host = place.host, .census = requests_.census(place, *settings_)};
        if (own.host == job.rank) open_residence(own, door_, job, *settings_, all_here, towards_root_);
        for (const std::string& record : all_gather(own.encode())) {
            const int host = job.homes.push_back(residence::decode(record)).host;
            if (host < 0 || host >= std::ssize(job.homes) || job.host_of(host) != host) {
                fail("a rank names a host that does not exist");
            }
        }
    }

    void find_routes() {
        if (hosts_of(found_->job).size() == 1) return;
        const bool scouts = found_->job.host_of(self_->rank) == self_->rank;
        if (scouts) scout_.emplace(*found_, own_, root_address_, star_.roll().beats);
        if (!scouts) contribute("");
        choose_routes(*found_, finish_round());
    }

    void connect() {
        const job_map& job = found_->job;
        std::size_t neighbours = 0;
        for (const residence& home : job.homes) neighbours += home.host == job.host_of(job.rank) ? 1U : 0U;
        mesh_.emplace(*found_, own_, settings_->transport != transport_choice::automatic,
                      requests_.memory_sizes(job.cards.size(), neighbours, *settings_));
        while (!serve() && !released_by_peers()) {}
        door_.close();
        if (self_->rank == 0) star_.finish_round();
    }

    /// Rank 0 may freeze when it has let only some ranks go. The rest must follow when those ask after them, or they
    /// would be found silent too.
    bool released_by_peers() {
        const attendance& roll = star_.roll();
        if (self_->rank == 0 || !contributed_ || roll.silence_of(0) < 2 * roll.period()) return false;
        for (const peer_sockets& peer : mesh_->peers) {
            const std::string message = peer.control.peek();
            if (!message.empty() && !requests_.is_last_word(message)) return true;
        }
        return false;
    }

    void contribute(const std::string& record) {
        star_.contribute(record);
        contributed_ = true;
    }

    std::vector<std::string> all_gather(const std::string& record) {
        contribute(record);
        return finish_round();
    }

    std::vector<std::string> finish_round() {
        while (!serve()) {}
        contributed_ = false;
        std::vector<std::string> records = star_.finish_round();
        if (std::ssize(records) != self_->size) fail("rank 0 reports a world of ", records.size(), " ranks");
        return records;
    }

    /// One turn of everything that is under way, and a sleep unless the round is complete. Returns whether it is.
    bool serve() {
        lean_vector<pollfd> sockets;
        deadline wake;
        if (self_->rank == 0 && star_.seated() + 1 < self_->size) point_.reach_out(door_, star_, sockets, wake);
        answer_door();
        const std::uint64_t beat = star_.roll().beats;
        if (mesh_ && mesh_->advance(beat, sockets, wake) && !contributed_) {
            require_spare_descriptors(spare_descriptors);
            contribute("");
        }
        if (!mesh_ && scout_ && !contributed_ && scout_->advance(beat, sockets, wake))
            contribute(scout_->report().encode());
        if (star_.round_complete()) return true;
        door_.add_interest(sockets);
        if (self_->rank == 0 && patience_.due()) patience_.note(star_.awaited());
        star_.wait(std::move(sockets), wake);
        return star_.round_complete();
    }

    /// A faster rank may call for a round that this one has not begun.
    void answer_door() {
        lean_vector<challenge> guests = std::move(early_);
        for (challenge& guest : door_.visitors()) {
            const bool passed = guest.reached() == challenge::stage::passed;
            if (passed && guest.says.wants != purpose::join) {
                guests.push_back(std::move(guest));
            } else if (self_->rank == 0) {
                desk_.receive(std::move(guest));
            }
        }
        for (challenge& guest : guests) {
            if (found_->job.cards.empty() || guest.says.attempt != found_->job.cards[0].name) continue;
            const bool probe = guest.says.wants == purpose::probe;
            if (probe && scout_) {
                scout_->admit(guest);
            } else if (!probe && mesh_) {
                mesh_->admit(guest.says, std::move(guest.link));
            } else {
                early_.push_back(std::move(guest));
            }
        }
    }

    error give_up(const error& failure) {
        const int rank = self_->rank;
        error verdict = star_.agree_on(
            failure.ranks().empty()
                ? error(concat("start-up failed on rank ", rank, " (", own_.whereabouts, "): ", cause_of(failure)),
                        {rank})
                : failure);
        // If rank 0 was lost while it let the ranks go, some have returned, and must not take this one for dead.
        if (mesh_ && contributed_) {
            const std::string last_word = requests_.last_word(rank, verdict);
            for (peer_sockets& peer : mesh_->peers) {
                if (peer.control) peer.control.post(last_word);
            }
        }
        if (rank == 0 && open_) desk_.see_off(door_, verdict);
        return verdict;
    }

    const placement* self_;
    const options* settings_;
    start_up_requests requests_;
    network_findings* found_;
    card card_;
    credentials own_;
    rendezvous point_;
    doorman door_;
    meeting star_;
    reception desk_;
    reminder patience_;
    std::optional<path_scout> scout_;
    std::optional<mesh_builder> mesh_;
    lean_vector<challenge> early_;
    std::optional<endpoint> root_address_;
    endpoint towards_root_;
    bool open_ = false;         ///< ranks can find this one's door
    bool contributed_ = false;  ///< to the round under way
};

}  // namespace tutti::detail
