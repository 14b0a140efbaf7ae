// The first contact: rank 0 opens its door at the meeting point, and every other rank finds it there.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/core/lean_vector.hpp"
#include "tutti/launch/contact_file.hpp"
#include "tutti/launch/doorman.hpp"
#include "tutti/launch/placement.hpp"
#include "tutti/launch/pmix.hpp"
#include "tutti/launch/reminder.hpp"
#include "tutti/launch/root_caller.hpp"
#include "tutti/launch/torch_store.hpp"
#include "tutti/os/interfaces.hpp"

namespace tutti {

/// All-gathers a short printable string, of the same length on every rank: returns every rank's, in rank order.
using exchange_function = std::function<std::vector<std::string>(const std::string&)>;

namespace detail {

class rendezvous {
public:
    rendezvous(const placement& self, const credentials& own, exchange_function exchange, duration timeout)
        : self_(&self), own_(&own), exchange_(std::move(exchange)), timeout_(timeout), caller_(self, own, timeout) {}

    /// For rank 0, whose door already listens under its own name. `port` is that of TUTTI_PORT.
    [[gnu::cold]] void open(doorman& door, std::uint16_t port) {
        next_look_ = deadline(longest_pause);
        const meeting_point& point = self_->meeting;
        if (point.kind == venue::this_host) {
            if (door.listen(local_address()) == 0) return;
            throw error(
                "another rank 0 of this job is already waiting on this host. Give each process its own rank; "
                "if these are two jobs, give each its own MASTER_PORT.",
                {0});
        }
        if (point.kind == venue::address) return open_address(door);

        door.open_host_port(port);
        contact own{own_->name};
        const lean_vector<interface_address> addresses = own_addresses(door.network().value_or(endpoint{}).port);
        for (std::size_t i = 0; i < addresses.size() && i < own.addresses.size(); ++i)
            own.addresses[i] = addresses[i].where;
        if (point.kind == venue::torch_store) store().set(store_key, own.text());
        if (point.kind == venue::exchange) exchanged(own);
        if (point.kind == venue::pmix) pmix_.ask(&pmix_client::publish, point.place, own.text(), deadline(timeout_));
        if (point.kind == venue::file) {
            require_usable_contact_path(point.place);
            file_.emplace(point.place, own);
        }
    }

    /// Once everyone has come.
    void withdraw() {
        file_.reset();
        pmix_.leave(deadline(timeout_));
    }

    /// For the other ranks. Looks rank 0 up again and again, as it may not have started, or be that of an old attempt.
    [[gnu::cold]] dialler& find_root(reminder& patience, running_time& time) {
        if (self_->meeting.kind == venue::file) require_usable_contact_path(self_->meeting.place);
        for (duration pause = std::chrono::milliseconds(2);;) {
            if (next_look_.passed()) {
                look_up();
                time.step(forever);
                next_look_ = deadline(pause = std::min<duration>(pause * 1.5, longest_pause));
            }
            lean_vector<pollfd> sockets;
            deadline wake;
            if (dialler* root = caller_.advance(sockets, wake)) return *root;
            const bool late = time.total() >= timeout_;
            if (late || patience.due()) {
                const std::string attempts = caller_.has_addresses() ? caller_.report() : concat("\n  ", problem_);
                late ? give_up(attempts) : patience.note("rank 0" + attempts);
            }
            await_sockets(sockets, std::min(wake, next_look_));
            time.step();
        }
    }

    /// For a rank 0 to which nobody has come: the meeting point may lead to another rank 0, on another host.
    [[gnu::cold]] void look_for_rival(lean_vector<pollfd>& sockets, deadline& wake) {
        const venue kind = self_->meeting.kind;
        if ((kind == venue::address || kind == venue::file) && next_look_.passed()) {
            look_up();
            next_look_ = kind == venue::file ? deadline(longest_pause) : deadline();
        }
        if (dialler* rival = caller_.advance(sockets, wake)) {
            throw rank_twice(*self_, 0, concat(" (", rival->call().note, ")"), own_->whereabouts);
        }
        if (caller_.reached_itself()) hang_up();
    }

    void hang_up() { caller_.aim_at({}, 0); }

private:
    static constexpr std::string_view store_key = "/tutti/contact";
    static constexpr std::chrono::milliseconds longest_pause{500};

    [[nodiscard]] socket_address local_address() const {
        return socket_address::local(digest(concat(geteuid(), "/", self_->job, "/", self_->meeting.place)));
    }

    torch_store& store() {
        if (!store_) store_.emplace(self_->meeting.place, self_->meeting.port, timeout_);
        return *store_;
    }

    /// A host's own name often resolves to a loopback address, so only one that is spelt as such keeps the port
    /// off the network.
    void open_address(doorman& door) {
        const auto& [kind, host, port] = self_->meeting;
        const bool loopback = host == "localhost" || host == "::1" || host.starts_with("127.");
        int code = loopback ? EADDRNOTAVAIL : door.listen_everywhere(port);
        for (const endpoint& address : loopback ? resolve_host(host, port, problem_) : lean_vector<endpoint>{}) {
            if (code != 0 && code != EADDRINUSE) code = door.listen(address);
        }
        if (code == 0) return;
        throw error(concat("cannot listen on port ", port, ": ", errno_text(code), ". If no other process is rank 0, ",
                           "choose another port with MASTER_PORT or TUTTI_RENDEZVOUS."),
                    {0});
    }

    /// Calls the user's function, once, and returns rank 0's part.
    std::string exchanged(const contact& own) {
        const std::vector<std::string> all = std::exchange(exchange_, nullptr)(own.text());
        if (std::ssize(all) != self_->size || all[static_cast<std::size_t>(self_->rank)] != own.text() ||
            !contact::parse(all[0])) {
            fail("the exchange function must return every rank's string unchanged and in rank order; it returned ",
                 all.size(), " for ", self_->size, " ranks");
        }
        return all[0];
    }

    /// Aims the caller anew when there is somewhere new to dial.
    void look_up() {
        const auto& [kind, place, port] = self_->meeting;
        if (!caller_.has_addresses()) require_spare_descriptors(1);
        std::string text;
        if (kind == venue::this_host && !caller_.has_addresses()) caller_.aim_at({local_address()}, 0);
        if (kind == venue::address && !caller_.has_addresses()) {
            lean_vector<socket_address> ways;
            for (const endpoint& address : resolve_host(place, port, problem_)) ways.push_back(address);
            caller_.aim_at(ways, 0);
            problem_ = concat("the name \"", place, "\" does not resolve: ", problem_);
        }
        if (kind == venue::file) text = read_file(place);
        if (kind == venue::torch_store) text = store().get(store_key);
        if (kind == venue::pmix) text = pmix_.ask(&pmix_client::look_up, place, "", deadline(timeout_));
        if (kind == venue::exchange && exchange_) text = exchanged({});
        const auto root = contact::parse(text);
        if (!root || root->name == own_->name || root->name == std::exchange(root_name_, root->name)) return;
        caller_.aim_at(root->ways(), root->name);
    }

    [[noreturn]] void give_up(std::string_view attempts) const {
        const std::string_view advice =
            self_->meeting.kind == venue::this_host
                ? "The launcher put every rank on one host. If they are in separate containers, set TUTTI_RENDEZVOUS."
                : "Check that rank 0 has started, and that its host lets that port in. If it has ended, its error says "
                  "why.";
        throw error(concat("could not reach rank 0 in ", name_duration(timeout_), attempts, "\n", advice), {0});
    }

    const placement* self_;
    const credentials* own_;
    exchange_function exchange_;
    duration timeout_;
    root_caller caller_;
    deadline next_look_{duration::zero()};
    std::optional<torch_store> store_;
    std::optional<contact_file> file_;
    pmix_session pmix_;
    std::uint64_t root_name_ = 0;
    std::string problem_ = "it has not left its address at the meeting point";
};

}  // namespace detail
}  // namespace tutti
