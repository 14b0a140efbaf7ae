// Rank 0 opens its listener at the rendezvous, and every other rank finds it there. Where the rendezvous can store it,
// a rank that does not get through leaves its own contact, and rank 0 dials that.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tutti/bootstrap/call_back.hpp"
#include "tutti/bootstrap/key_source.hpp"
#include "tutti/bootstrap/local_ranks.hpp"
#include "tutti/bootstrap/progress_warning.hpp"
#include "tutti/bootstrap/root_connector.hpp"
#include "tutti/bootstrap/root_search.hpp"

namespace tutti::detail {

/// `open` and `find_root` put the key into the rank's credentials.
class rendezvous {
public:
    rendezvous(const launch_info& self, const options& settings, credentials& own, exchange_function exchange)
        : self_(&self),
          settings_(&settings),
          own_(&own),
          dialling_(own),
          exchange_(std::move(exchange)),
          caller_(self, dialling_, settings.timeout),
          call_backs_(16 + (static_cast<std::size_t>(self.size) / 2)) {}

    /// For rank 0, whose listener already listens under its own name.
    void open(acceptor& listener) {
        prepare();
        next_look_ = deadline(longest_pause);
        if (kind() == init_kind::file) look_up();  // it may be that of another rank 0, who must be told
        const std::array key{random_token(), random_token(), random_token(), random_token()};
        if (store_) own_->key = bytes_of(key);
        if (kind() == init_kind::address) dialling_.key = own_->key;
        const descriptor reserved =
            kind() == init_kind::exchange && settings_->port == 0 ? reserve_port() : descriptor();
        listen(listener);
        if (kind() == init_kind::address && !store_) claim_port();
        if (!store_) return;
        const std::uint16_t planned = reserved ? own_endpoint(reserved).port : settings_->port;
        contact root = own_contact(own_->name, listener.network() ? listener.network()->port : planned);
        root.key = key;
        store_->set(root);
        next_look_ = deadline(longest_pause);
        if (kind() == init_kind::exchange && !all_on_this_host()) listener.open_host_port(planned);
    }

    /// Call it once every rank has joined.
    void withdraw() {
        if (store_) store_->withdraw();
        caller_.disconnect();
        call_backs_.stop();
    }

    /// For the other ranks. Looks rank 0 up again and again, as it may not have started, or be that of an old attempt.
    handshake find_root(progress_warning& warning, running_time& time) {
        prepare();
        if (kind() == init_kind::exchange) store_->set(own_contact(own_->name, caller_.call_back_port()));
        for (duration pause = std::chrono::milliseconds(2);;) {
            if (next_look_.passed()) {
                look_up();
                if (call_back_due_.passed() && !caller_.has_found_root()) ask_for_call_back();
                time.step(forever);
                next_look_ = deadline(pause = std::min<duration>(pause * 1.5, longest_pause));
            }
            std::vector<pollfd> sockets;
            deadline wake;
            if (connector* root = caller_.advance(sockets, wake)) return take_call(*root);
            if (time.total() >= settings_->timeout) give_up();
            if (warning.due()) warning.note(concat(root_title(), attempts()));
            if (self_->check) self_->check();
            await_sockets(sockets, std::min(wake, next_look_));
            time.step(heartbeat::longest_step);
        }
    }

    /// For rank 0, while ranks are missing. The rendezvous may lead to another rank 0.
    void connect_to_ranks(acceptor& listener, const bootstrap_star& star, std::vector<pollfd>& sockets,
                          deadline& wake) {
        if (next_look_.passed()) {
            const bool calls_back = store_ && store_->holds_every_rank();
            if (kind() == init_kind::file || (kind() == init_kind::address && star.admitted() == 0)) look_up();
            const bool dials_again = calls_back && call_backs_.has_dialled_all();
            for (int rank = 1; rank < self_->size && dials_again; ++rank) {
                const auto other = star.process_name(rank).empty() ? contact::parse(store_->get(rank)) : std::nullopt;
                if (other) call_backs_.add(*other);
            }
            next_look_ = calls_back ? deadline(longest_pause) : deadline();
        }
        call_backs_.advance(listener);
        if (connector* duplicate = caller_.advance(sockets, wake)) {
            throw rank_twice(*self_, 0, concat(" (", duplicate->call().note, ")"), own_->process_name);
        }
        if (caller_.reached_itself()) caller_.disconnect();
    }

    /// The sockets by whose names rank 0 keeps others from its port.
    [[nodiscard]] std::vector<int> claims() const { return {starting_.get(), claim_.get()}; }

    /// For rank 0 to keep for as long as its job runs.
    descriptor take_claim() { return std::move(claim_); }

    /// Where this rank dialled rank 0, if the user named that address.
    [[nodiscard]] std::optional<endpoint> dialled() const {
        return kind() == init_kind::address ? root_ : std::nullopt;
    }

    /// As far as it is known by now. A host's own name often resolves to loopback, which says nothing of a network.
    [[nodiscard]] meeting_place where_met() {
        if (dialled()) return {{*root_}, true};
        std::string unused;
        std::vector<endpoint> named;
        if (!self_->named_host.empty()) named = resolve_host(self_->named_host, 1, unused);
        if (self_->named_host.empty() && search_) named = search_->likeliest();
        std::erase_if(named, [](const endpoint& each) { return each.loopback(); });
        if (!named.empty() || !root_) return {named, true};
        return {{*root_}, false};
    }

private:
    static constexpr std::chrono::milliseconds longest_pause{500};

    [[nodiscard]] init_kind kind() const { return self_->init.kind; }
    [[nodiscard]] std::string_view root_title() const { return self_->is_running ? "the job" : "rank 0"; }

    void prepare() {
        if (kind() == init_kind::file) require_usable_contact_path(self_->init.place);
        // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of a pointer in an aggregate
        key_source source = find_key_source(*self_, *settings_, std::move(exchange_));
        store_ = std::move(source.contacts);
        dialling_.key = own_->key = source.home_key;
        if (kind() == init_kind::address || kind() == init_kind::slurm)
            search_.emplace(*self_, !store_ && own_->key_for(purpose::join).empty());
    }

    /// Under Slurm, a contact tells more than a search.
    [[nodiscard]] bool searches() const { return kind() == init_kind::address || (search_ && !store_); }

    [[nodiscard]] socket_address local_address() const {
        return socket_address::local(
            digest(concat(geteuid(), "/", self_->job, "/", self_->allocation, "/", self_->init.place)));
    }

    [[nodiscard]] contact own_contact(std::uint64_t name, std::uint16_t port) {
        return contact::at(name, choose_addresses(port, interface_list(settings_->interfaces), where_met()));
    }

    [[nodiscard]] bool all_on_this_host() const {
        for (int rank = 1; rank < self_->size; ++rank) {
            if (!on_this_host(contact::parse(store_->get(rank)).value_or(contact{}).name)) return false;
        }
        return true;
    }

    /// After an exchange, a port is opened only if that has shown another host.
    void listen(acceptor& listener) {
        switch (kind()) {
            case init_kind::exchange: return;
            case init_kind::address:
            case init_kind::slurm: return listen_at_port(listener);
            case init_kind::this_host: break;
            default: return listener.open_host_port(settings_->port);
        }
        if (listener.listen(local_address()) == 0) return;
        tell_other_root({local_address()});
        throw error(error_kind::usage,
                    "another rank 0 of this job is already waiting on this host. Give each process its own rank; "
                    "if these are two jobs, give each its own MASTER_PORT.",
                    {0});
    }

    void listen_at_port(acceptor& listener) {
        const bool loopback = self_->init.is_loopback();
        const std::vector<std::uint16_t> ports = ports_to_meet_at(*self_);
        int code = EADDRNOTAVAIL;
        for (const std::uint16_t port : ports) {
            // The port is shared with worlds that run, but not with one that starts.
            if (code == 0) break;
            starting_ = listen_at(socket_address::local(digest(concat("starts at ", port))), code);
            if (!starting_) continue;
            code = loopback ? EADDRNOTAVAIL : listener.listen_everywhere(port);
            for (const endpoint& address : loopback ? search_->likeliest() : std::vector<endpoint>{}) {
                if (code != 0 && code != EADDRINUSE) code = listener.listen(address);
            }
        }
        if (code == 0) return;
        if (kind() == init_kind::address) {
            const std::vector<endpoint> taken =
                loopback ? search_->likeliest() : std::vector{loopback_endpoint(ports[0])};
            tell_other_root({taken.begin(), taken.end()});
        }
        throw error(
            error_kind::system,
            concat("cannot listen on port ", ports[0], ": ", errno_text(code), ". If no other process is rank 0, ",
                   "choose another port with MASTER_PORT or TUTTI_RENDEZVOUS."),
            {0});
    }

    /// Others may use the port once a job has started, perhaps with a rank that was meant for a rank 0 just behind it.
    /// So a name stands for the job from then on. A process may make more worlds, and so may its children.
    void claim_port() {
        const std::string job = concat(geteuid(), "/", self_->job, "/", self_->allocation, "/", self_->init.port);
        const auto name = socket_address::local(digest(hmac_sha256(own_->key_for(purpose::join), job)));
        int code = 0;
        descriptor other;
        claim_ = listen_at(name, code);
        if (claim_ || start_connect(name, other) != 0) return;
        const int pid = peer_process(other.get()).pid;
        if (pid == getpid() || (pid != 0 && is_ancestor(pid))) return;
        throw error(
            error_kind::usage,
            concat("another rank 0 (pid ", pid, ") has started a job at port ", self_->init.port,
                   ", and may have taken this one's ranks. Give each job its own MASTER_PORT or TUTTI_RENDEZVOUS."),
            {0});
    }

    /// A rank 0 that cannot be told from this one may have taken this one's ranks for its own, so it must fail too.
    void tell_other_root(const std::vector<socket_address>& addresses) {
        caller_.set_addresses(addresses, 0);
        for (const deadline limit(bootstrap_star::linger_time); !limit.passed();) {
            std::vector<pollfd> sockets;
            deadline wake = limit;
            if (caller_.advance(sockets, wake) != nullptr) return;
            await_sockets(sockets, wake);
        }
    }

    /// The name changes with rank 0's, which connects to each name once.
    void ask_for_call_back() {
        const std::uint16_t port = caller_.call_back_port();
        caller_.await_call_back();
        if (kind() != init_kind::exchange) store_->set(own_contact(own_->name ^ root_name_, port));
        call_back_due_ = {};
    }

    /// Gives the connector rank 0's addresses and key, whenever there are new ones.
    void look_up() {
        if (!caller_.has_addresses()) require_spare_descriptors(1);
        if (kind() == init_kind::this_host) caller_.set_addresses({local_address()}, 0);
        const auto root = store_ ? contact::parse(store_->get(0)) : std::nullopt;
        if (root && root->name != own_->name && root->name != std::exchange(root_name_, root->name)) {
            dialling_.key = bytes_of(root->key);
            if (!searches()) caller_.set_addresses(root->socket_addresses(), root->name);
            if (store_->holds_every_rank() && !self_->is_running) call_back_due_ = deadline(longest_pause);
        }
        if (!searches() || (store_ && root_name_ == 0) || caller_.has_found_root()) return;
        const std::vector<endpoint> addresses = search_->likeliest();
        caller_.set_addresses({addresses.begin(), addresses.end()}, root_name_, search_->next_guesses());
    }

    handshake take_call(connector& root) {
        own_->key = dialling_.key;
        if (root.address().family() != AF_UNIX) root_ = endpoint::from(root.address().get());
        handshake call = std::move(root.call());
        caller_.disconnect();
        return call;
    }

    [[nodiscard]] std::string attempts() const {
        if (store_ && root_name_ == 0) {
            return self_->service == launcher_service::pmix_fence && kind() == init_kind::slurm
                       ? "\n  PMIx passes its address on only once every rank has come, and cannot say which has not"
                       : "\n  it has not left its address at the rendezvous";
        }
        return caller_.report() + (searches() ? search_->report() : "");
    }

    [[noreturn]] void give_up() const {
        std::string advice =
            kind() == init_kind::this_host
                ? "The launcher put every rank on one host. If they are in separate containers, set TUTTI_RENDEZVOUS."
                : concat(
                      "Check that rank 0 has started, and that its host lets that port in. ",
                      kind() == init_kind::address || kind() == init_kind::slurm ? "" : "TUTTI_PORT fixes the port. ",
                      "If rank 0 has ended, its error says why.");
        if (self_->is_running) advice = "Check that it still runs, with TUTTI_ELASTIC=1 and the same rendezvous.";
        throw error(error_kind::connection,
                    concat("could not reach ", root_title(), " in ", name_duration(settings_->timeout), attempts(),
                           "\n", advice),
                    {0});
    }

    const launch_info* self_;
    const options* settings_;
    credentials* own_;
    credentials dialling_;  ///< with the key of the rank 0 that is being dialled
    exchange_function exchange_;
    std::unique_ptr<store> store_;
    std::optional<root_search> search_;
    root_connector caller_;
    call_back_dialer call_backs_;
    deadline next_look_{duration::zero()};
    descriptor starting_;
    descriptor claim_;
    deadline call_back_due_;
    std::uint64_t root_name_ = 0;
    std::optional<endpoint> root_;  ///< the other end of the connection to rank 0
};

}  // namespace tutti::detail
