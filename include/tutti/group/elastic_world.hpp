// A job grows by starting a new world, of its members and the newcomers, while the old one still stands. The members
// go over to it only if all have made it, so a newcomer that fails costs them nothing but time.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tutti/bootstrap/join_listener.hpp"
#include "tutti/group/native_world.hpp"
#include "tutti/reduce/portable.hpp"

namespace tutti::detail {

class elastic_world final : public growth_handler, public std::enable_shared_from_this<elastic_world> {
public:
    /// `place` is the job's open rendezvous. `can_listen` says whether this rank could keep that open.
    elastic_world(launch_info place, options settings, std::string member_key, bool can_listen)
        : place_(std::move(place)),
          settings_(std::move(settings)),
          member_key_(std::move(member_key)),
          can_listen_(can_listen) {}

    /// For a world that has just started. `job_key` is empty in a world of one.
    static void open(any_group& world, const std::optional<launch_info>& place, const std::string& job_key) {
        const bool can_listen = place && (place->init.kind != init_kind::address || world.position.host == 0);
        const auto made =
            std::make_shared<elastic_world>(place.value_or(launch_info{}), world.settings(),
                                            sha256(job_key.empty() ? random_secret() : job_key), can_listen);
        static_cast<host_group&>(world).set_growth_handler(made);
        if (can_listen && world.position.rank == 0) made->listen();
    }

    /// As `tutti::join`.
    static group_ptr join(const launch_info& place, const options& settings) {
        for (newcomer self(place, settings);;) {
            const invitation to = self.await_invitation();
            const auto made = std::make_shared<elastic_world>(place, settings, to.member_key, is_here(place.init));
            const auto exchange = [&](const std::string& own) {
                std::vector<std::string> all(static_cast<std::size_t>(to.size), own);
                all[0] = to.root_contact;
                return all;
            };
            try {
                group_ptr world = made->start(to.rank, to.size, exchange, [&] { self.require_still_invited(); });
                made->begin(*world, settings.timeout);
                return world;
            } catch (const error& failure) {
                if (!may_succeed_later(failure, to)) throw;
            }
        }
    }

    /// The lowest rank that can listen does, and its count of newcomers travels with its number.
    group_ptr grow(host_group& old) override {
        constexpr int count_bits = 32;
        const auto bid = static_cast<std::uint64_t>(can_listen_ ? old.position.rank : old.position.size);
        const std::uint64_t lowest = least(old, (bid << count_bits) + (listener_ ? listener_->waiting() : 0));
        if (!listener_ && can_listen_ && lowest >> count_bits == bid) listen();
        const auto newcomers = static_cast<int>(static_cast<std::uint32_t>(lowest));
        if (newcomers == 0) return nullptr;

        const std::optional<error> failure = prepare(old, newcomers);
        if (least(old, failure ? 0 : 1) == 0) {
            if (failure && listener_)
                old.state().warn(concat("the job could not grow, and goes on: ", cause_of(*failure)));
            give_up();
            return nullptr;
        }
        old.agreement().note_growth_prepared();
        group_bootstrap(old, call_kind::grow).barrier();
        return enter(old);
    }

    group_ptr shrink(host_group& old, shrink_options how) override {
        if (old.agreement().growth() == growth_stage::entered && !next_) old.state().throw_if_failed();
        group_ptr survivors;
        try {
            survivors = old.make_survivors(how);
        } catch (...) {
            listener_.reset();
            give_up();
            throw;
        }
        if (!survivors) return enter(old);
        give_up();
        return survivors;
    }

private:
    /// Each attempt holds the members up, so a newcomer makes another only if the cause has gone with some other rank.
    static bool may_succeed_later(const error& failure, const invitation& own) {
        using enum error_kind;
        const std::vector<int>& blamed = failure.ranks();
        if (contains(blamed, own.rank)) return false;
        return contains(std::array{died, left, silent, timeout, aborted}, failure.kind()) ||
               (!blamed.empty() && blamed.back() >= own.members);
    }

    /// Whether a newcomer could listen there.
    static bool is_here(const init_method& place) {
        std::string unused;
        bool found = place.kind != init_kind::address || place.is_loopback();
        for (const endpoint& named : found ? std::vector<endpoint>() : resolve_host(place.place, 0, unused))
            for_each_own_address([&](const char* /*interface*/, const subnet& own) {
                found = found || named.loopback() || own.base == named;
            });
        return found;
    }

    static std::uint64_t least(host_group& group, std::uint64_t value) {
        const signature part_of{.kind = call_kind::grow};
        const std::span bytes = std::as_writable_bytes(std::span(&value, 1));
        call what{.kind = call_kind::all_reduce,
                  .type = element_of<std::uint64_t>(),
                  .op = operation::min,
                  .in = bytes,
                  .out = bytes,
                  .kernel = portable::reduce<std::uint64_t, operation::min>,
                  .stands_for = &part_of};
        group.run(what);
        return value;
    }

    void listen() { listener_.emplace(place_, settings_); }

    /// All its ranks are known to be on their way, so it has little time: a newcomer that freezes holds the job up.
    [[nodiscard]] group_ptr start(int rank, int size, exchange_function exchange, std::function<void()> check) const {
        options settings = settings_;
        settings.timeout = std::min<duration>(settings.timeout, std::chrono::milliseconds(10'000 + (20 * size)));
        settings.secret = member_key_;
        launch_info self{.rank = rank, .size = size, .launcher = "grow()", .init = {init_kind::exchange}};
        self.named_host = place_.named_host;
        self.check = std::move(check);
        return connect_processes(self, settings, std::move(exchange));
    }

    /// Makes this member's part of the next world, or returns why not. It makes one collective call either way.
    std::optional<error> prepare(host_group& old, int newcomers) {
        const int size = old.position.size + newcomers;
        bool has_exchanged = false;
        const auto exchange = [&](const std::string& own) {
            has_exchanged = true;
            return exchange_contacts(old, own, size);
        };
        try {
            if (listener_) invited_ = listener_->take_newcomers(static_cast<std::size_t>(newcomers));
            if (listener_ && std::ssize(invited_) < newcomers) fail<error_kind::died>("a newcomer went away");
            next_ = start(old.position.rank, size, exchange, [&] { require_all_alive(old); });
            return std::nullopt;
        } catch (const error& failure) {
            if (!has_exchanged) group_bootstrap(old, call_kind::grow).all_gather("");
            for (join_connection& each : invited_) each.refuse(failure);
            return failure;
        }
    }

    /// A newcomer's contact is not waited for. In its place stands one that says only whether it is on this host.
    std::vector<std::string> exchange_contacts(host_group& old, const std::string& own, int size) {
        std::vector<std::string> all = group_bootstrap(old, call_kind::grow).all_gather(own);
        const std::vector<int> unable =
            ranks_where(old.position.size, [&](int rank) { return all[static_cast<std::size_t>(rank)].empty(); });
        if (!unable.empty()) throw error(concat(name_ranks(unable), " could not begin to connect"), unable);
        int rank = old.position.size;
        for (join_connection& each : invited_) each.invite({rank++, size, old.position.size, all[0], member_key_});
        const bool stays_on_host = place_.init.kind == init_kind::this_host || place_.init.is_loopback();
        const contact root = contact::parse(all[0]).value_or(contact{});
        all.resize(static_cast<std::size_t>(size), contact{stays_on_host ? root.name : 0}.text());
        return all;
    }

    /// Start-up itself sees the end only of a rank that has come to it.
    void require_all_alive(host_group& old) {
        if (old.state().adopt_peer_failure()) old.state().throw_if_failed();
        std::vector<int> dead = old.state().members().dead();
        int rank = old.position.size;
        for (join_connection& each : invited_) {
            if (each.has_hung_up()) dead.push_back(rank);
            ++rank;
        }
        if (!dead.empty()) throw error(error_kind::died, concat(name_ranks(dead), " went away during start-up"), dead);
    }

    void give_up() {
        next_.reset();
        invited_.clear();
    }

    /// The barrier tells the newcomers that the members have come.
    void begin(any_group& world, duration timeout) {
        world.set_timeout(timeout);
        static_cast<host_group&>(world).set_growth_handler(shared_from_this());
        group_bootstrap(world, call_kind::grow).barrier();
    }

    group_ptr enter(host_group& old) {
        old.agreement().enter_growth(clock::now());
        old.leave();
        old.state().fail_here(error_kind::usage, "used a communicator that grow() has replaced");
        group_ptr world = std::exchange(next_, nullptr);
        try {
            begin(*world, old.settings().timeout);
        } catch (const error&) {  // NOLINT(bugprone-empty-catch): the program must shrink this world, whose next call
                                  // throws it
        }
        invited_.clear();
        return world;
    }

    launch_info place_;
    options settings_;
    std::string member_key_;
    bool can_listen_;
    std::optional<join_listener> listener_;
    std::list<join_connection> invited_;
    group_ptr next_;  // made, and not yet entered
};

}  // namespace tutti::detail
