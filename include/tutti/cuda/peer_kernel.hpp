// `one_step`, `two_step` and their halves over peer memory, in one launch, for any rule of fold.hpp's.
//
// It goes through its data in passes, each of which fills a slot at most. `Data` says how:
//   passes                        how many, and at least one, so that even an empty call is compared
//   push(channel, pass, thread)   fills the slots to all ranks
//   own_bytes(call, pass)         how much of each slot this rank then combines
//   pull(channel, pass, thread)   empties the slots that it receives, and returns a number to add to the block's sum
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <type_traits>

#include "tutti/cuda/peer_channel.hpp"
#include "tutti/cuda/runtime.hpp"

namespace tutti::detail::simt {

/// Whether a rule may be run on the rest of a slot's last packet, which holds no values.
template <class Rule>
inline constexpr bool takes_any_bits = true;

template <class Rule, class Data>
struct over_peers {
    peer_call call;
    Data data;
    Rule rule;

    /// Returns the block's channel, which stands for its number in the grid.
    template <class Block>
    TUTTI_DEVICE unsigned operator()(Block& block) const {
        peer_channel<Block> channel(block, call);
        TUTTI_ROLLED for (std::size_t pass = channel.index(); channel.is_open() && pass < data.passes;
                          pass += block.blocks) {
            block.each([&](unsigned thread) { data.push(channel, pass, thread); });
            if (!channel.exchange()) break;
            if (call.reduces) block.each([&](unsigned thread) { reduce(channel, data.own_bytes(call, pass), thread); });
            if (call.reduces && call.gathers && !channel.exchange()) break;
            block.each([&](unsigned thread) { block.sum += data.pull(channel, pass, thread); });
        }
        channel.close();
        return channel.index();
    }

private:
    static constexpr bool is_wide = takes_any_bits<Rule>;
    using lane = std::conditional_t<is_wide, typename Rule::lane, typename Rule::element>;
    static constexpr std::size_t lanes = is_wide ? packet_bytes / sizeof(lane) : 1;
    static constexpr std::size_t alignment = is_wide ? packet_bytes : alignof(lane);
    static constexpr unsigned in_flight = is_wide ? most_peer_ranks : 1;
    using unit = row<lane, lanes>;

    /// The result goes to every rank, or else back into the slot that this rank has sent itself.
    template <class Channel>
    TUTTI_DEVICE void reduce(const Channel& channel, std::size_t bytes, unsigned thread) const {
        TUTTI_ROLLED for (std::size_t at = thread * sizeof(unit); at < bytes; at += block_threads * sizeof(unit)) {
            const unit result = combined(channel, at);
            if (!call.gathers) store<unit, alignment>(channel.from(call.place) + at, result);
            TUTTI_ROLLED for (unsigned place = 0; call.gathers && place < call.ranks; ++place) {
                store<unit, alignment>(channel.to(place) + at, result);
            }
        }
    }

    template <class Channel>
    [[nodiscard]] TUTTI_DEVICE unit combined(const Channel& channel, std::size_t at) const {
        row<decltype(rule.read(lane{}, 0)), lanes> totals{};
        TUTTI_ROLLED for (unsigned first = 0; first < (is_wide ? 1 : call.ranks); first += in_flight) {
            // Past the last rank it loads the first again, which leaves no branch between the loads.
            row<unit, in_flight> values;
            TUTTI_UNROLLED for (unsigned k = 0; k < in_flight; ++k) {
                values.at[k] = load<unit, alignment>(channel.from(first + k < call.ranks ? first + k : 0) + at);
            }
            TUTTI_UNROLLED for (unsigned k = 0; k < in_flight; ++k) {
                if (first + k >= call.ranks) break;
                TUTTI_UNROLLED for (std::size_t i = 0; i < lanes; ++i) {
                    const auto value = rule.read(values.at[k].at[i], static_cast<int>(first + k));
                    totals.at[i] = first + k == 0 ? value : rule.combine(totals.at[i], value);
                }
            }
        }
        unit result;
        TUTTI_UNROLLED for (std::size_t i = 0; i < lanes; ++i) result.at[i] =
            static_cast<lane>(rule.write(totals.at[i]));
        return result;
    }
};

/// A few blocks, each with the registers for a load from every rank.
template <class Rule, class Data>
inline constexpr unsigned resident_blocks<over_peers<Rule, Data>> = 2;

/// A thread among the whole warps of a block that copy one of several parts, so that all parts move at once.
class team {
public:
    TUTTI_DEVICE team(unsigned parts, unsigned thread)
        : threads_(block_threads / parts / warp_threads * warp_threads),
          thread_(thread % threads_),
          part_(thread / threads_) {}

    /// Beyond the last for a thread that is left over.
    [[nodiscard]] TUTTI_DEVICE unsigned part() const { return part_; }

    /// Inlined twice into each kernel, it would double the time that they all take to compile.
    TUTTI_DEVICE_CALL static void copy(team own, std::byte* to, const std::byte* from, unsigned bytes) {
        const std::size_t phases = past_alignment(to) | past_alignment(from);
        unsigned done = 0;
        if (phases == 0) {
            done = own.copy_words<row<std::uint32_t, packet_bytes / 4>>(to, from, bytes);
        } else if (phases % 4 == 0) {
            done = own.copy_words<std::uint32_t>(to, from, bytes);
        }
        own.copy_words<std::uint8_t>(to + done, from + done, bytes - done);
    }

private:
    static constexpr unsigned warp_threads = 32;

    /// Returns how many bytes the whole words hold. For the most ranks, a short chunk takes one round of loads.
    template <class Word>
    TUTTI_DEVICE unsigned copy_words(std::byte* to, const std::byte* from, unsigned bytes) const {
        constexpr unsigned depth = most_peer_ranks;
        const unsigned stride = threads_ * unsigned{sizeof(Word)};
        const unsigned end = bytes - (bytes % unsigned{sizeof(Word)});
        TUTTI_ROLLED for (unsigned first = thread_ * unsigned{sizeof(Word)}; first < end; first += depth * stride) {
            row<Word, depth> words{};
            TUTTI_UNROLLED for (unsigned k = 0, at = first; k < depth; ++k, at += stride) {
                if (at < end) words.at[k] = load<Word, sizeof(Word)>(from + at);
            }
            TUTTI_UNROLLED for (unsigned k = 0, at = first; k < depth; ++k, at += stride) {
                if (at < end) store<Word, sizeof(Word)>(to + at, words.at[k]);
            }
        }
        return end;
    }

    unsigned threads_;
    unsigned thread_;
    unsigned part_;
};

/// The data of a `peer_job`. Its parts may lie anywhere, and are moved in packets where they start at a multiple of 16.
struct peer_parts {
    row<peer_job::part, most_peer_ranks> sends;
    row<peer_job::part, most_peer_ranks> receives;
    std::size_t chunk;  ///< of each part, in a pass
    std::size_t passes;

    /// A short call is spread over the channels until each has a packet for every thread, of each part.
    peer_parts(const peer_job& job, std::size_t element_bytes) {
        std::size_t longest = 1;
        for (unsigned place = 0; place < most_peer_ranks; ++place) {
            sends.at[place] = job.sends[place];
            receives.at[place] = job.receives[place];
            longest = std::max({longest, job.sends[place].bytes, job.receives[place].bytes});
        }
        const std::size_t unit = std::lcm(element_bytes, packet_bytes);
        const std::size_t wanted =
            std::max(pieces_of(longest, peer_workspace::channel_count), block_threads * packet_bytes);
        chunk = std::min(pieces_of(wanted, unit), peer_workspace::slot_bytes / unit) * unit;
        passes = pieces_of(longest, chunk);
    }

    template <class Channel>
    TUTTI_DEVICE void push(const Channel& channel, std::size_t pass, unsigned thread) const {
        const team own(channel.call().ranks, thread);
        if (own.part() >= channel.call().ranks) return;
        const peer_job::part sent = chunk_of(sends.at[own.part()], pass);
        team::copy(own, channel.to(own.part()), sent.data, static_cast<unsigned>(sent.bytes));
    }

    [[nodiscard]] TUTTI_DEVICE std::size_t own_bytes(const peer_call& call, std::size_t pass) const {
        return chunk_of(sends.at[call.place], pass).bytes;
    }

    template <class Channel>
    [[nodiscard]] TUTTI_DEVICE double pull(const Channel& channel, std::size_t pass, unsigned thread) const {
        const peer_call& call = channel.call();
        const team own(call.gathers ? call.ranks : 1, thread);
        if (own.part() >= call.ranks) return 0;
        const unsigned place = call.gathers ? own.part() : call.place;
        const peer_job::part wanted = chunk_of(receives.at[place], pass);
        team::copy(own, wanted.data, channel.from(place), static_cast<unsigned>(wanted.bytes));
        return 0;
    }

private:
    [[nodiscard]] TUTTI_DEVICE peer_job::part chunk_of(const peer_job::part& whole, std::size_t pass) const {
        const std::size_t start = pass * chunk < whole.bytes ? pass * chunk : whole.bytes;
        return {whole.data + start, whole.bytes - start < chunk ? whole.bytes - start : chunk};
    }
};

constexpr unsigned channels_for(std::size_t passes) {
    return static_cast<unsigned>(std::min<std::size_t>(passes, peer_workspace::channel_count));
}

template <class Launcher, class Rule>
int launch_over_peers(const peer_job& job, const Rule& rule, stream_handle stream) {
    const over_peers<Rule, peer_parts> body{job.call, {job, sizeof(typename Rule::element)}, rule};
    return Launcher::launch_blocks(body, channels_for(body.data.passes), stream);
}

}  // namespace tutti::detail::simt
