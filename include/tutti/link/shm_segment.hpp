// The layout of the memory that a group's ranks on one host share.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "tutti/control/flight_recorder.hpp"
#include "tutti/core/piece_sizes.hpp"
#include "tutti/link/link.hpp"
#include "tutti/link/shm_buffer_pool.hpp"
#include "tutti/os/shared_memory.hpp"

namespace tutti::detail {

/// Announces one message, in one cache line. Small data lies beside the stamp, so it arrives with it.
struct alignas(64) shm_slot {
    enum class storage : std::uint8_t { staging, pool, allocation };

    struct elsewhere {
        storage in = storage::staging;
        std::uint64_t offset = 0;      ///< for a pool, into the whole segment
        std::uint64_t allocation = 0;  ///< its number
    };

    std::atomic<std::uint32_t> stamp;  ///< the message's number on its route, from 1; written last
    std::uint32_t bytes;
    envelope header;
    std::array<std::byte, 32> content;  ///< the data if it fits, else an `elsewhere`
};

static_assert(sizeof(shm_slot) == 64 && sizeof(shm_slot::elsewhere) <= sizeof(shm_slot::content));

/// What a rank tells all its neighbours. It seldom changes, and starts as zeros.
struct alignas(128) shm_status {
    std::atomic<std::uint32_t> revoked;  ///< it has taken back the buffers that others read in place
    std::atomic<int> core;               ///< where it last made a call, from 1; only where ranks share cores
};

/// Each rank has a region of one fixed size, so a host's memory grows in step with its ranks and not with their pairs:
///
///     status | counts of messages read | slots written to it | staging for its collectives | for sends to it | pool
///
/// Ranks are numbered within the host here. Only pages that get used take up memory.
class shm_segment {
public:
    static constexpr std::size_t collective_staging = 2 * largest_message;

    shm_segment(std::shared_ptr<shared_memory> memory, std::size_t ranks)
        : memory_(std::move(memory)), ranks_(ranks), depth_(depth_for(ranks)), region_(region_bytes(ranks)) {
        if (memory_->bytes().size() != bytes_for(ranks)) fail("shared memory from another rank has the wrong size");
    }

    static std::size_t bytes_for(std::size_t ranks) { return region_bytes(ranks) * ranks; }

    /// Each destination has its own, so that a receiver who is late holds up nobody else's sends.
    static std::size_t pair_staging(std::size_t ranks) {
        return std::clamp<std::size_t>(std::bit_floor(collective_staging / ranks), 512, 256 << 10);
    }

    /// How many messages a route holds; a power of two.
    [[nodiscard]] std::uint32_t depth() const { return depth_; }

    [[nodiscard]] shm_status& status(std::size_t rank) const { return *memory_->at<shm_status>(rank * region_); }

    [[nodiscard]] std::atomic<std::uint32_t>& read_count(lane which_lane, std::size_t writer,
                                                         std::size_t reader) const {
        return memory_->at<std::atomic<std::uint32_t>>((reader * region_) +
                                                       sizeof(shm_status))[route_index(which_lane, writer)];
    }

    [[nodiscard]] shm_slot* slots(lane which_lane, std::size_t writer, std::size_t reader) const {
        return memory_->at<shm_slot>((reader * region_) + counts_end(ranks_)) +
               (route_index(which_lane, writer) * depth_);
    }

    [[nodiscard]] std::span<std::byte> staging(lane which_lane, std::size_t writer, std::size_t reader) const {
        if (which_lane == lane::collective) return region(writer).subspan(slots_end(ranks_), collective_staging);
        const auto pairs = region(reader).subspan(slots_end(ranks_) + collective_staging);
        return pairs.subspan(writer * pair_staging(ranks_), pair_staging(ranks_));
    }

    /// The buffers that a rank starts with. Each holds the largest piece of a call among these ranks alone.
    [[nodiscard]] shm_buffer_pool pool(std::size_t rank) const {
        return {region(rank).last(pool_bytes), whole_pages(shared_piece(ranks_))};
    }

    [[nodiscard]] std::span<std::byte> bytes() const { return memory_->bytes(); }

    [[nodiscard]] std::span<std::byte> region(std::size_t rank) const {
        return memory_->bytes().subspan(rank * region_, region_);
    }

private:
    static constexpr std::size_t page = 4096;
    static constexpr std::size_t pool_bytes = largest_message;

    static std::size_t whole_pages(std::size_t bytes) { return (bytes + page - 1) / page * page; }

    /// A rank that only sends goes on until its route is full, and then gives up a shared core or contends for its
    /// reader's lines. It must not get so far ahead that it has forgotten a call which its reader finds to differ.
    /// A rank's slots take at most 256 KiB, up to 1,024 ranks; on a large host, where most are never used, less.
    static std::uint32_t depth_for(std::size_t ranks) {
        const std::size_t most = ranks <= 16 ? flight_recorder::capacity / 2 : 8;
        return static_cast<std::uint32_t>(std::clamp<std::size_t>(std::bit_floor(2048 / ranks), 2, most));
    }

    static std::size_t counts_end(std::size_t ranks) {
        return whole_pages(sizeof(shm_status) + (lane_count * ranks * sizeof(std::uint32_t)));
    }

    static std::size_t slots_end(std::size_t ranks) {
        return counts_end(ranks) + whole_pages(lane_count * ranks * depth_for(ranks) * sizeof(shm_slot));
    }

    static std::size_t region_bytes(std::size_t ranks) {
        return slots_end(ranks) + collective_staging + whole_pages(ranks * pair_staging(ranks)) + pool_bytes;
    }

    [[nodiscard]] std::size_t route_index(lane which_lane, std::size_t writer) const {
        return (static_cast<std::size_t>(which_lane) * ranks_) + writer;
    }

    std::shared_ptr<shared_memory> memory_;
    std::size_t ranks_;
    std::uint32_t depth_;
    std::size_t region_;
};

}  // namespace tutti::detail
