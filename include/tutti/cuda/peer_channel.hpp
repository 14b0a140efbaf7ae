// The flag protocol over peer memory. A block of one rank meets only the block of each other rank that has the same
// channel, and never waits for a block of its own grid.
//
// In an exchange, a block fills its slot in every rank's workspace, raises its flag there, and waits for all flags in
// its own. Exchanges take the two slots in turn, and need no closing barrier: a rank raises a flag only after it has
// read the slots of the exchange before, which are the next to be filled.
//
// A `Block` runs phases, each on all its threads and with a barrier after it:
//   each(phase)      calls `phase(thread)`
//   all(phase)       likewise, and returns whether every call returned true
// It also has `blocks`, the size of the grid; `polls`, the looks at a flag between two at the abort word; `shared()`,
// two words that its threads share; `pause()`, which lets others run; `take_ticket(word)`, which counts from 0 and back
// to it with the last block; and loads and stores that are atomic for the whole system.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/cuda/peer_job.hpp"
#include "tutti/cuda/primitives.hpp"

namespace tutti::detail::simt {

template <class Block>
class peer_channel {
public:
    /// Blocks take the channels in the order that they start. So however few are resident, and whichever a GPU starts
    /// first, the lowest unfinished channel runs on every rank.
    TUTTI_DEVICE peer_channel(Block& block, const peer_call& call) : block_(&block), call_(&call) {
        row<std::uint32_t, 2>& start = block.shared();
        // After an abort the data may be garbage, which no rank may get under a good flag.
        is_open_ = block.all([&](unsigned thread) {
            if (thread != 0) return may_go_on(thread);
            start.at[0] = block.blocks == 1 ? 0 : block.take_ticket(call.workspaces[call.place]->tickets);
            start.at[1] = call.workspaces[call.place]->channels[start.at[0]].exchanges;
            return true;
        });
        index_ = start.at[0];
        number_ = start.at[1];
    }

    [[nodiscard]] TUTTI_DEVICE unsigned index() const { return index_; }
    [[nodiscard]] TUTTI_DEVICE bool is_open() const { return is_open_; }
    [[nodiscard]] TUTTI_DEVICE const peer_call& call() const { return *call_; }

    /// Where the next exchange takes data to a rank, and where the last has brought a rank's.
    [[nodiscard]] TUTTI_DEVICE std::byte* to(unsigned place) const { return slot(place, call_->place, number_ + 1); }
    [[nodiscard]] TUTTI_DEVICE std::byte* from(unsigned place) const { return slot(call_->place, place, number_); }

    /// Returns whether every rank's data has come, under this call's fingerprint. Else it waits until it is aborted, so
    /// that nothing on its stream runs on with garbage.
    TUTTI_DEVICE bool exchange() {
        ++number_;
        const std::uint64_t flag = std::uint64_t{number_} << 32 | call_->fingerprint;
        block_->each([&](unsigned thread) {
            if (thread < call_->ranks) block_->store_release(state_at(thread).flags[number_ % 2][call_->place], flag);
        });
        for (bool is_late = false; is_open_; is_late = true) {
            if (block_->all([&](unsigned thread) { return thread >= call_->ranks || await(thread, is_late); })) break;
            block_->pause();
            is_open_ = block_->all([&](unsigned thread) { return may_go_on(thread); });
        }
        return is_open_;
    }

    TUTTI_DEVICE void close() const {
        block_->each([&](unsigned thread) {
            if (thread == 0) state_at(call_->place).exchanges = number_;
        });
    }

private:
    [[nodiscard]] TUTTI_DEVICE peer_workspace::channel& state_at(unsigned place) const {
        return call_->workspaces[place]->channels[index_];
    }

    [[nodiscard]] TUTTI_DEVICE std::byte* slot(unsigned owner, unsigned sender, std::uint32_t exchange) const {
        return reinterpret_cast<std::byte*>(call_->workspaces[owner] + 1) +
               (sender * peer_workspace::bytes_for_a_sender) +
               (((2 * index_) + (exchange % 2)) * peer_workspace::slot_bytes);
    }

    /// The last thread reads the host's memory, beside the first one's loads.
    [[nodiscard]] TUTTI_DEVICE bool may_go_on(unsigned thread) const {
        return thread != block_threads - 1 || block_->load_relaxed(call_->signals->abort) == 0;
    }

    [[nodiscard]] TUTTI_DEVICE bool await(unsigned sender, bool is_late) const {
        std::uint64_t& flag = state_at(call_->place).flags[number_ % 2][sender];
        std::uint64_t seen = block_->load_acquire(flag);
        TUTTI_ROLLED for (unsigned polls = 1; seen >> 32 != number_ && polls < Block::polls; ++polls) {
            seen = block_->load_acquire(flag);
        }
        const bool has_come = seen >> 32 == number_;
        const bool matches = static_cast<std::uint32_t>(seen) == call_->fingerprint;
        if (is_late) block_->store_relaxed(call_->signals->awaited[sender], has_come ? 0 : call_->fingerprint);
        if (has_come && !matches) block_->store_relaxed(call_->signals->differing[sender], call_->fingerprint);
        return has_come && matches;
    }

    Block* block_;
    const peer_call* call_;
    unsigned index_;
    std::uint32_t number_;
    bool is_open_;
};

}  // namespace tutti::detail::simt
