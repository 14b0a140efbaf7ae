// How control messages travel between ranks, apart from their data, and how they reach a group's mailbox.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "tutti/control/mailbox.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/core/options.hpp"
#include "tutti/os/doorbell.hpp"

namespace tutti::detail {

/// Takes in one rank's control messages for its groups, and reports that a peer has ended. Either wakes the rank.
class control_dispatcher {
public:
    control_dispatcher(std::size_t peers, std::shared_ptr<doorbell> bell)
        : bell_(std::move(bell)), ended_(peers), proved_(peers) {}

    /// As in `options`. Set it before any group is made.
    duration longest_silence = options().silence;

    /// For as long as the mailbox lives. A message for a group with none is dropped.
    void subscribe(std::uint64_t group, const std::shared_ptr<mailbox>& box) {
        const std::lock_guard lock(mutex_);
        std::erase_if(mailboxes_, [&](const subscription& each) { return each.group == group || each.box.expired(); });
        mailboxes_.push_back({group, box});
    }

    /// For reports and the requests for them. `take` must not wait, and is not called once it has been replaced.
    void pass_reports_to(std::function<void(const control_message&)> take) {
        const std::lock_guard lock(mutex_);
        take_report_ = std::move(take);
    }

    /// Returns the answer to a status request, for the transport to take back. Throws if the message is damaged.
    std::optional<control_message> deliver(const control_message& message, instant now = clock::now()) {
        const std::lock_guard lock(mutex_);
        if (message.about == control_message::subject::report_request ||
            message.about == control_message::subject::report) {
            if (take_report_) take_report_(message);
            return std::nullopt;
        }
        if (message.about == control_message::subject::left_out) {
            for (const int peer : record_reader(message.content).get_list<std::vector<int>>())
                add_in_order(left_out_by_[message.from], peer);
            return std::nullopt;
        }
        std::shared_ptr<mailbox> box;
        for (const subscription& each : mailboxes_) {
            if (each.group == message.group) box = each.box.lock();
        }
        if (message.about == control_message::subject::status_request) {
            const auto asked = record_reader(message.content).get<status_request>();
            const rank_status own = box ? box->own_status(asked, now) : rank_status{asked.serial};
            return control_message{message.group, asked.to, control_message::subject::status, own.encode()};
        }
        if (box) box->deliver(message);
        bell_->ring();
        return std::nullopt;
    }

    /// Nothing more will come from that peer. It is `proved` to have ended only by its own word or by a witness on its
    /// host; else it may merely be cut off.
    void mark_ended(int peer, bool proved = true) {
        if (proved) proved_[static_cast<std::size_t>(peer)] = true;
        ended_[static_cast<std::size_t>(peer)] = true;
        bell_->ring();
    }

    [[nodiscard]] bool has_ended(int peer) const { return ended_[static_cast<std::size_t>(peer)]; }
    [[nodiscard]] bool is_proved_ended(int peer) const { return proved_[static_cast<std::size_t>(peer)]; }

    /// Whether this rank may be the witness of a neighbour's end to `peer`. Not if that neighbour has gone on without
    /// `peer`, which would then take the job's end for a death, and go on in its turn.
    [[nodiscard]] bool may_vouch(int neighbour, int peer) {
        const std::lock_guard lock(mutex_);
        return !contains(left_out_by_[neighbour], peer);
    }

    [[nodiscard]] doorbell& bell() const { return *bell_; }

private:
    struct subscription {
        std::uint64_t group;
        std::weak_ptr<mailbox> box;
    };

    std::shared_ptr<doorbell> bell_;
    std::vector<std::atomic<bool>> ended_;
    std::vector<std::atomic<bool>> proved_;
    std::mutex mutex_;
    std::map<int, std::vector<int>> left_out_by_;
    std::vector<subscription> mailboxes_;
    std::function<void(const control_message&)> take_report_;
};

/// All groups of a rank share it. It numbers the peers in its own way.
class control_transport {
public:
    virtual ~control_transport() = default;

    /// Never waits for the peer. Any thread may call it.
    virtual void send(int peer, const control_message& message) = 0;

    /// To every other rank of this host, where the job has other hosts.
    virtual void tell_neighbours(control_message::subject /*about*/, const std::string& /*content*/) {}

    [[nodiscard]] virtual control_dispatcher& dispatcher() const = 0;

    /// Whether messages are taken in, and requests answered, whatever the program is doing.
    [[nodiscard]] virtual bool has_thread() const = 0;
};

}  // namespace tutti::detail
