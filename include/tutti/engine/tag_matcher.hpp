// Matches receives that ask by tag, from one rank or from any, with the messages that come.
//
// A rank looks at a peer's next header only while it wants something that the peer might send. A message that no
// receive wants yet is set aside as unexpected. Messages with one tag from one rank arrive in order.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tutti/engine/async_call.hpp"
#include "tutti/engine/driver.hpp"
#include "tutti/plan/planner.hpp"

namespace tutti::detail {

/// Only the thread that drives the calls uses it.
class tag_matcher {
public:
    using call_ptr = std::shared_ptr<async_call>;

    /// Where matched calls go.
    class owner {
    public:
        virtual ~owner() = default;
        /// `is_new` for one that the matcher has made itself.
        virtual void enqueue(call_ptr receive, bool is_new) = 0;
        virtual void retire(async_call& receive, const std::exception_ptr& failure) = 0;
        [[nodiscard]] virtual bool is_receiving_from(int peer) const = 0;
    };

    tag_matcher(owner& engine, link_table& links, group_state& state, const group_shape& shape)
        : engine_(&engine), links_(&links), state_(&state), shape_(&shape) {}

    [[nodiscard]] bool empty() const { return posted_.empty(); }

    /// If it throws, the receive is still the matcher's.
    void post(const call_ptr& receive) {
        call& wanted = *receive->wanted;
        std::list<posted_receive>& queue = posted_[wanted.root];
        queue.push_back({receive, ++posts_, {timeout_of(*receive)}});
        const auto early = std::find_if(unexpected_.begin(), unexpected_.end(), [&](const unexpected_message& each) {
            return !each.taker && each.header.call.root == wanted.tag &&
                   (wanted.root == any_source || wanted.root == each.id.root);
        });
        if (early == unexpected_.end()) return;
        fit(wanted, early->id, early->header);
        early->taker = take({wanted.root, std::prev(queue.end())});
        if (early->whole) hand_over(early, nullptr);
    }

    /// Starts to receive one message from each wanted peer that has one. Returns whether there was any.
    bool poll() {
        bool found = false;
        if (posted_.contains(any_source)) {
            for (int tried = 0; tried < shape_->size && !found; ++tried)
                found = try_peer(next_peer_ = (next_peer_ + 1) % shape_->size);
        }
        for (auto each = posted_.upper_bound(any_source); each != posted_.end();) {
            const int peer = each->first;
            found = try_peer(peer) || found;
            each = posted_.upper_bound(peer);
        }
        return found;
    }

    /// The receive that times out first for each source, but for a peer whose message is on its way in. A timeout runs
    /// from the first call of this, and again from each message of the peer that it names.
    std::span<const unmatched_receive> unmatched() {
        unmatched_.clear();
        for (auto& [source, queue] : posted_) {
            if (source != any_source && engine_->is_receiving_from(source)) continue;
            signature id{.root = source, .kind = call_kind::recv};
            if (source != any_source) id = next_from(source);
            const instant now = clock::now();
            posted_receive* first = &queue.front();
            for (posted_receive& each : queue) {
                const duration timeout = timeout_of(*each.receive);
                if (std::exchange(each.waits_for, id.number) != id.number || each.timer.timeout != timeout)
                    each.timer = {timeout};
                each.timer.pauses = {};  // only the first is looked at all the time
                each.timer.update(now);
                if (each.timer.limit < first->timer.limit) first = &each;
            }
            unmatched_.push_back({id, &first->timer, first->receive->wanted->tag});
        }
        return unmatched_;
    }

    /// Whether the program has begun to wait for a receive since `unmatched`.
    [[nodiscard]] bool has_new_timeouts() const {
        for (const auto& [source, queue] : posted_) {
            for (const posted_receive& each : queue) {
                if (each.timer.timeout != timeout_of(*each.receive)) return true;
            }
        }
        return false;
    }

    /// Those that have an unexpected message end with that.
    void fail_all(const std::exception_ptr& failure) {
        for (const auto& [source, queue] : std::exchange(posted_, {})) {
            for (const posted_receive& each : queue) engine_->retire(*each.receive, failure);
        }
    }

private:
    struct posted_receive {
        call_ptr receive;
        std::uint64_t order;
        wait_timer timer;
        std::uint64_t waits_for = 0;  ///< the number of the peer's next message when the timer started
    };

    struct place {
        int source;
        std::list<posted_receive>::iterator at;
    };

    struct unexpected_message {
        signature id;
        envelope header;
        std::vector<std::byte> data;
        bool whole = false;
        call_ptr taker{};
    };

    [[nodiscard]] signature next_from(int peer) const {
        return {.number = state_->finished(call_kind::recv, peer) + 1, .root = peer, .kind = call_kind::recv};
    }

    static duration timeout_of(const async_call& receive) {
        const std::atomic<bool>* is_awaited = receive.handlers.is_awaited;
        return is_awaited == nullptr || *is_awaited ? receive.wanted->timeout : forever;
    }

    /// Throws unless the message is the one that is wanted, which may make that shorter.
    static void fit(call& wanted, signature id, const envelope& header) {
        if (wanted.takes_less && header.block_bytes < wanted.out.size())
            wanted.in = wanted.out = wanted.out.first(header.block_bytes);
        id.type = wanted.type;
        id.label = wanted.label;
        const envelope expected{id.fingerprint_with(wanted.tag), 0, wanted.out.size()};
        if (header.call != expected.call || header.block_bytes != expected.block_bytes)
            throw header_mismatch{id, expected, id.root, header, wanted.tag};
    }

    call_ptr take(place found) {
        call_ptr receive = std::move(found.at->receive);
        posted_[found.source].erase(found.at);
        if (posted_[found.source].empty()) posted_.erase(found.source);
        return receive;
    }

    /// The first that was posted, of those for the peer and those for any.
    std::optional<place> find_posted(int peer, int tag) {
        std::optional<place> first;
        for (const int source : {peer, any_source}) {
            const auto queue = posted_.find(source);
            if (queue == posted_.end()) continue;
            const auto at = std::find_if(queue->second.begin(), queue->second.end(),
                                         [&](const posted_receive& each) { return each.receive->wanted->tag == tag; });
            if (at != queue->second.end() && (!first || at->order < first->at->order)) first = {source, at};
        }
        return first;
    }

    bool try_peer(int peer) {
        if (engine_->is_receiving_from(peer)) return false;
        const std::optional<envelope> header = links_->of(peer).peek({lane::pair, peer});
        if (!header) return false;
        const signature id = next_from(peer);
        if (const std::optional<place> found = find_posted(peer, header->call.root)) {
            fit(*found->at->receive->wanted, id, *header);
            const call_ptr receive = take(*found);
            receive->wanted->root = peer;
            start(receive, *receive->wanted, false);
            return true;
        }
        const auto early =
            unexpected_.insert(unexpected_.end(), {id, *header, std::vector<std::byte>(header->block_bytes)});
        const auto on_finish = [this, early](const completion& ended) {
            early->whole = true;
            if (early->taker || ended.failure) hand_over(early, ended.failure);
        };
        const auto wanting = posted_.contains(peer) ? posted_.find(peer) : posted_.begin();
        start(std::make_shared<async_call>(completion_handlers{.on_finish = on_finish}),
              {.kind = call_kind::recv,
               .type = header->call.type,
               .root = peer,
               .out = early->data,
               .tag = header->call.root,
               .timeout = wanting->second.front().receive->wanted->timeout,
               .label = {header->call.number ^ static_cast<std::uint32_t>(id.number)}},  // whatever its sender gave
              true);
        return true;
    }

    void start(const call_ptr& receive, const call& what, bool is_new) {
        const call_shape shape{.block_bytes = what.out.size(), .root = what.root, .kind = call_kind::recv};
        receive->prepare(*links_, *state_, what, shape,
                         plans_.get(shape, nullptr, [&] { return pair_plan(*shape_, shape); }));
        engine_->enqueue(receive, is_new);
    }

    void hand_over(std::list<unexpected_message>::iterator early, const std::exception_ptr& failure) {
        const unexpected_message message = std::move(*early);
        unexpected_.erase(early);
        if (!message.taker) return;
        if (!failure) std::copy(message.data.begin(), message.data.end(), message.taker->wanted->out.begin());
        message.taker->peer = message.id.root;
        engine_->retire(*message.taker, failure);
    }

    owner* engine_;
    link_table* links_;
    group_state* state_;
    const group_shape* shape_;
    plan_cache plans_;                                 // the planner's belongs to the thread that makes the calls
    std::map<int, std::list<posted_receive>> posted_;  // by source; no list is empty
    std::list<unexpected_message> unexpected_;
    std::vector<unmatched_receive> unmatched_;
    std::uint64_t posts_ = 0;
    int next_peer_ = 0;
};

}  // namespace tutti::detail
