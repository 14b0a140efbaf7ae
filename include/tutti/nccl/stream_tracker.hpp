// How far a rank's GPU has got with the calls of one group. Its stream writes a mark before and after each batch.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "tutti/control/messages.hpp"
#include "tutti/core/time.hpp"
#include "tutti/nccl/stream_counters.hpp"

namespace tutti::detail {

/// Any thread may use it, but only one may `sample`.
class stream_tracker {
public:
    struct batch_info {
        std::uint64_t collectives;  ///< the group's, up to and including this batch
        std::vector<int> peers;     ///< of its messages; none if it has a collective, which needs every rank
        duration timeout;
        std::vector<signature> over_peers{};  ///< those of its calls that use the kernel over peer memory
    };

    /// What the stream is to write.
    struct marks {
        std::uint32_t* word;
        std::uint32_t before;
        std::uint32_t after;
    };

    struct position {
        gpu_status status;

        // Of the oldest batch that has not ended, or 0.
        duration timeout{};
        std::uint64_t collectives = 0;
        std::vector<signature> over_peers{};
    };

    /// `counters` must outlive it. Where streams cannot write marks, work counts as under way until it is confirmed.
    stream_tracker(stream_counters& counters, bool has_marks) : counters_(&counters), has_marks_(has_marks) {}

    marks add(batch_info next, bool is_captured) {
        const std::lock_guard lock(mutex_);
        unconfirmed_ = true;
        collectives_issued_ = next.collectives;
        if (is_captured) {
            captured_.push_back(std::move(next));
            return {&counters_->replayed, 2 * static_cast<std::uint32_t>(captured_.size()), replay_ended};
        }
        if (has_marks_) unfinished_.push_back(std::move(next));
        edges_issued_ += 2;
        return {&counters_->batch_edges, edges_issued_ - 1, edges_issued_};
    }

    /// While the host is blocked in a launch, with that one's timeout, and then with 0. It is timed if no mark tells of
    /// it.
    void note_launch(duration timeout) {
        const std::lock_guard lock(mutex_);
        launch_timeout_ = timeout;
        launch_is_new_ = true;
    }

    /// Every call so far has ended. A graph may still be replayed at any time.
    void confirm() {
        const std::lock_guard lock(mutex_);
        unconfirmed_ = !captured_.empty();
    }

    [[nodiscard]] bool is_busy() const {
        const std::lock_guard lock(mutex_);
        if (!has_marks_) return unconfirmed_;
        return stream_counters::read(counters_->batch_edges) != edges_issued_ ||
               stream_counters::read(counters_->replayed) > replay_ended;
    }

    /// How many samples have found that the stream had moved on.
    [[nodiscard]] std::uint64_t moves() const { return moves_; }

    position sample() {
        const std::lock_guard lock(mutex_);
        position now = has_marks_ ? read_marks() : position{};
        if (now.timeout != duration::zero() || launch_timeout_ == duration::zero()) return now;
        if (std::exchange(launch_is_new_, false)) ++moves_;
        return {{}, launch_timeout_, collectives_issued_};
    }

private:
    position read_marks() {
        const std::uint32_t edges = stream_counters::read(counters_->batch_edges);
        if (std::exchange(edges_seen_, edges) != edges) ++moves_;
        position now{{gpu_status::place::between_calls}};
        for (; unfinished_.size() > (edges_issued_ - edges + 1) / 2; unfinished_.pop_front())
            collectives_ended_ = unfinished_.front().collectives;
        now.status.reached = collectives_ended_;
        if (!unfinished_.empty()) {
            now.timeout = unfinished_.front().timeout;
            now.collectives = unfinished_.front().collectives;
            now.over_peers = unfinished_.front().over_peers;
        }
        if (edges % 2 != 0)
            now.status = {gpu_status::place::in_call, unfinished_.front().collectives, unfinished_.front().peers};

        // Every replay writes the same marks. Changing the one that it has seen tells the next replay from this one.
        const std::uint32_t mark = stream_counters::read(counters_->replayed);
        if (std::uint32_t seen = mark; mark == replay_ended || (mark != 0 && mark % 2 == 0)) {
            std::atomic_ref(counters_->replayed).compare_exchange_strong(seen, mark ^ 1U);
            ++moves_;
        }
        if (mark <= replay_ended) return now;
        const batch_info& replayed = captured_[(mark / 2) - 1];
        return {{gpu_status::place::in_graph, collectives_ended_, replayed.peers},
                replayed.timeout,
                replayed.collectives,
                replayed.over_peers};
    }

    static constexpr std::uint32_t replay_ended = 1;  // the start of the n-th captured batch is 2n

    stream_counters* counters_;
    bool has_marks_;
    mutable std::mutex mutex_;
    std::deque<batch_info> unfinished_;
    std::vector<batch_info> captured_;
    std::uint32_t edges_issued_ = 0;
    std::uint32_t edges_seen_ = 0;
    std::uint64_t collectives_ended_ = 0;
    std::atomic<std::uint64_t> moves_ = 0;
    bool unconfirmed_ = false;
    std::uint64_t collectives_issued_ = 0;
    duration launch_timeout_{};
    bool launch_is_new_ = false;
};

}  // namespace tutti::detail
