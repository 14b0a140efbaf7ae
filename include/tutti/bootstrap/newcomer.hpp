// How a process finds a job that is running, and what it is told there. The job's end is in join_listener.hpp.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/bootstrap/own_launch.hpp"
#include "tutti/bootstrap/rendezvous.hpp"
#include "tutti/os/fork.hpp"

namespace tutti::detail {

/// Where newcomers find a job that has met as `job` says, as a start-up of two ranks: the member that listens, and a
/// newcomer. Nothing for a process that runs alone and names no place.
inline std::optional<launch_info> find_open_rendezvous(const launch_info& job, const environment& variables,
                                                       const options& settings) {
    launch_info open{.size = 2,
                     .job = "running",
                     .init = job.init,
                     .named_host = job.named_host,

                     .is_running = true};
    if (job.init.kind == init_kind::this_host && job.size == 1) {
        const auto port =
            static_cast<std::uint16_t>(variables.number("MASTER_PORT", 1, 65535).value_or(torch_default_port));
        open.init = {init_kind::address, master_address(launchers[0], variables), port};
        if (open.init.place.empty()) return std::nullopt;
    }
    switch (open.init.kind) {
        case init_kind::this_host: open.job = concat("running ", job.job, "/", job.allocation); return open;
        case init_kind::file: return open;
        case init_kind::address: open.named_host = open.init.place; break;
        default:
            fail_usage("TUTTI_ELASTIC is 1, but a newcomer could not find ranks that meet through ", job.launcher,
                       ". Give every process TUTTI_RENDEZVOUS=file:PATH on a shared file system.");
    }
    if (!settings.secret.empty()) return open;
    open.running_key = home_key(home_folder(variables));
    if (job.service != launcher_service::none && open.running_key.empty())
        fail_usage("TUTTI_ELASTIC is 1, but a newcomer could not get the key that ", job.launcher,
                   " carries. Give every process the same TUTTI_SECRET.");
    return open;
}

/// For a newcomer. A launcher's variables count only where nothing else says where the job is.
inline launch_info find_job_to_join(const environment& variables, const options& settings) {
    launch_info job;
    if (!settings.rendezvous.empty()) {
        job.init = parse_rendezvous(settings.rendezvous);
    } else if (innermost_launcher(variables, ancestor_environments) != nullptr) {
        job = find_own_launch(variables, settings);
    }
    std::optional<launch_info> open = find_open_rendezvous(job, variables, settings);
    if (!open) fail_usage("nothing says where the job is. Set TUTTI_RENDEZVOUS or MASTER_ADDR as its ranks have it.");
    open->rank = 1;
    return *open;
}

/// A newcomer's place in the next world.
struct invitation {
    int rank = 0;
    int size = 0;
    int members = 0;
    std::string root_contact{};
    std::string member_key{};  ///< the secret of every start-up by which the job grows
};

/// Either end of the connection between a newcomer and the member that listens, which does all the talking.
class join_connection {
public:
    static constexpr std::chrono::seconds ping_period{1};

    explicit join_connection(handshake passed)
        : channel_(std::move(passed.connection)), signer_(std::move(passed.signer)) {
        constexpr std::size_t longest_message = 1 << 16;
        channel_.allow_messages_up_to(longest_message);
    }

    void ping() { post(record_writer().put(subject::ping)); }

    void invite(const invitation& to) {
        is_invited_ = true;
        record_writer record;
        record.put(subject::invitation).put(to.rank).put(to.size).put(to.members);
        post(record.put_text(to.root_contact).put_text(signer_.mask(to.member_key)));
    }

    /// One that has not been invited had no part in it, and only dials again.
    void refuse(const error& cause) {
        if (!is_invited_) return;
        record_writer record;
        put_error(record.put(subject::refusal), cause);
        post(record);
    }

    /// Never waits. It throws the cause of a refusal.
    std::optional<invitation> read() {
        while (auto message = channel_.try_receive()) {
            if (!signer_.verify(message->bytes)) fail<error_kind::connection>("a message was altered on the way");
            heard_ = true;
            record_reader record(message->bytes);
            const auto about = record.get<subject>();
            if (about == subject::refusal) throw get_error(record);
            if (about == subject::invitation) {
                return invitation{record.get<int>(), record.get<int>(), record.get<int>(),
                                  std::string(record.get_text()), signer_.mask(record.get_text())};
            }
        }
        return std::nullopt;
    }

    /// Since this was last asked.
    bool take_heard() { return std::exchange(heard_, false); }

    /// For the member's end. A newcomer that says anything is none.
    bool has_hung_up() { return channel_.try_receive() || channel_.closed(); }

    [[nodiscard]] const channel& socket() const { return channel_; }

private:
    enum class subject : std::uint8_t { ping, invitation, refusal };

    void post(const record_writer& record) { channel_.post(signer_.sign(record.bytes())); }

    channel channel_;
    kept_from_children kept_from_children_{{channel_.socket().get()}};
    message_signer signer_;
    bool heard_ = false;
    bool is_invited_ = false;
};

/// Waits at the rendezvous, through any change of the member that listens there. All attempts share one timeout.
class newcomer {
public:
    /// Both must outlive it.
    newcomer(const launch_info& place, const options& settings)
        : place_(&place), settings_(&settings), warning_("join()", settings) {}

    invitation await_invitation() {
        for (;; poll(nullptr, 0, pause_in_milliseconds)) {
            credentials own{digest(place_->job), random_token() | 1, settings_->secret, own_process_name()};
            connection_.emplace(rendezvous(*place_, *settings_, own, nullptr).find_root(warning_, time_));
            if (std::optional<invitation> found = listen_to_member(*connection_)) return *found;
        }
    }

    /// After an invitation: throws once the job has given that up.
    void require_still_invited() {
        if (!connection_) return;
        connection_->read();
        if (connection_->socket().closed()) throw error(error_kind::aborted, "the job has stopped growing", {0});
    }

private:
    static constexpr int pause_in_milliseconds = 20;

    /// Nothing if it ends or falls silent.
    std::optional<invitation> listen_to_member(join_connection& member) {
        for (duration quiet{}; !member.socket().closed() && quiet < 5 * join_connection::ping_period;) {
            if (time_.total() >= settings_->timeout) {
                fail<error_kind::timeout>("the job has not admitted this process in ",
                                          name_duration(settings_->timeout),
                                          ". Its ranks do that when they call grow().");
            }
            if (warning_.due()) warning_.note("the job's ranks to call grow()");
            await_socket(member.socket().socket(), POLLIN, {});
            if (std::optional<invitation> found = member.read()) return found;
            const duration passed = time_.step(heartbeat::longest_step);
            quiet = member.take_heard() ? duration() : quiet + passed;
        }
        return std::nullopt;
    }

    const launch_info* place_;
    const options* settings_;
    progress_warning warning_;
    running_time time_;
    std::optional<join_connection> connection_;
};

}  // namespace tutti::detail
