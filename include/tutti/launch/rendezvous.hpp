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
#include "tutti/launch/dialler.hpp"
#include "tutti/launch/doorman.hpp"
#include "tutti/launch/placement.hpp"
#include "tutti/launch/pmix.hpp"
#include "tutti/launch/reminder.hpp"
#include "tutti/launch/torch_store.hpp"

namespace tutti {

/// All-gathers a short printable string, of the same length on every rank: returns every rank's, in rank order.
using exchange_function = std::function<std::vector<std::string>(const std::string&)>;

namespace detail {

class rendezvous {
public:
    rendezvous(const placement& self, exchange_function exchange, duration timeout)
        : self_(&self), exchange_(std::move(exchange)), timeout_(timeout), limit_(timeout) {}

    [[nodiscard]] const deadline& limit() const { return limit_; }
    [[nodiscard]] std::uint64_t job() const { return digest(self_->job); }

    /// For rank 0, whose door already listens under its own `name`.
    [[gnu::cold]] void open(doorman& door, std::uint64_t name) {
        const meeting_point& point = self_->meeting;
        if (point.kind == venue::this_host) {
            if (door.listen(local_address()) == 0) return;
            throw error(
                "another rank 0 of this job is already waiting on this host. Give each process its own rank; "
                "if these are two jobs, give each its own MASTER_PORT.",
                {0});
        }
        if (point.kind == venue::address) return open_address(door);

        if (const int code = door.listen_everywhere(0)) fail_system("open a port", code);
        contact own{name};
        const lean_vector<endpoint> addresses = own_addresses(door.network().value_or(endpoint{}).port);
        std::copy_n(addresses.begin(), std::min(addresses.size(), own.addresses.size()), own.addresses.begin());
        if (point.kind == venue::torch_store) store().set(store_key, own.text());
        if (point.kind == venue::exchange) exchanged(own);
        if (point.kind == venue::pmix) pmix_.ask(&pmix_client::publish, point.place, own.text(), limit_);
        if (point.kind == venue::file) {
            require_usable_contact_path(point.place);
            file_.emplace(point.place, own);
        }
    }

    /// Once everyone has come.
    void withdraw() {
        file_.reset();
        pmix_.leave(limit_);
    }

    /// For the other ranks. Looks rank 0 up again and again, as it may not have started, or be that of an old attempt.
    [[gnu::cold]] dialler::answer find_root(reminder& patience) {
        if (self_->meeting.kind == venue::file) require_usable_contact_path(self_->meeting.place);
        dialler dial;
        duration pause = std::chrono::milliseconds(2);
        for (deadline next_look(duration::zero());;) {
            if (next_look.passed()) {
                look_up(dial);
                next_look = deadline(pause = std::min<duration>(pause * 1.5, std::chrono::milliseconds(500)));
            }
            if (auto answer = dial.try_finish()) return std::move(*answer);
            lean_vector<pollfd> sockets;
            const deadline retry = dial.add_interest(sockets);
            await_sockets(sockets, std::min({retry, next_look, limit_}));
            if (!limit_.passed() && !patience.due()) continue;
            const std::string attempts = dial.has_addresses() ? dial.report() : concat("\n  ", problem_);
            limit_.passed() ? give_up(attempts) : patience.note("rank 0" + attempts);
        }
    }

private:
    static constexpr std::string_view store_key = "/tutti/contact";

    [[nodiscard]] socket_address local_address() const {
        return socket_address::local(digest(concat(geteuid(), "/", self_->job, "/", self_->meeting.place)));
    }

    torch_store& store() {
        if (!store_) store_.emplace(self_->meeting.place, self_->meeting.port, limit_);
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

    /// Starts a dialler when there is somewhere new to dial.
    void look_up(dialler& dial) {
        const auto& [kind, place, port] = self_->meeting;
        std::string text;
        if (kind == venue::this_host && !dial.has_addresses()) dial = dialler({local_address()}, job(), 0);
        if (kind == venue::address && !dial.has_addresses()) {
            dial = dialler(ways_to(resolve_host(place, port, problem_)), job(), 0);
            problem_ = concat("the name \"", place, "\" does not resolve: ", problem_);
        }
        if (kind == venue::file) text = read_file(place);
        if (kind == venue::torch_store) text = store().get(store_key);
        if (kind == venue::pmix) text = pmix_.ask(&pmix_client::look_up, place, "", limit_);
        if (kind == venue::exchange && exchange_) text = exchanged({});
        if (const auto root = contact::parse(text); root && root->name != std::exchange(root_name_, root->name)) {
            dial = dialler(root->ways(), job(), root->name);
        }
    }

    [[noreturn]] void give_up(std::string_view attempts) const {
        const std::string_view advice =
            self_->meeting.kind == venue::this_host
                ? "The launcher put every rank on one host. If they are in separate containers, set TUTTI_RENDEZVOUS."
                : "Check that rank 0 has started, and that no firewall is in the way.";
        throw error(concat("could not reach rank 0 in ", name_duration(timeout_), attempts, "\n", advice), {0});
    }

    const placement* self_;
    exchange_function exchange_;
    duration timeout_;
    deadline limit_;
    std::optional<torch_store> store_;
    std::optional<contact_file> file_;
    pmix_session pmix_;
    std::uint64_t root_name_ = 0;
    std::string problem_ = "it has not left its address at the meeting point";
};

}  // namespace detail
}  // namespace tutti
