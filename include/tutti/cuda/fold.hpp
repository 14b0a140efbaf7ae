// The many-input reduce kernel, for any rule.
//
// A rule says what the kernel computes:
//   element                the type in memory
//   lane                   what a packet is cut into: `element`, or a wider word where the rule cannot tell
//   read(value, source)    a value as an operand
//   combine(left, right)
//   write(total)           the result as it is stored
#pragma once

#include <algorithm>
#include <cstddef>

#include "tutti/cuda/geometry.hpp"
#include "tutti/cuda/kernel_table.hpp"
#include "tutti/cuda/peer_kernel.hpp"
#include "tutti/cuda/primitives.hpp"

namespace tutti::detail::simt {

/// Units of one size that lie in a row, but for one gap.
struct stretch {
    std::size_t units;
    std::size_t gap_at;  ///< in bytes, as is `gap`
    std::size_t gap;
};

template <class Rule>
struct fold {
    using element = typename Rule::element;
    using lane = typename Rule::lane;
    static constexpr bool fits_packets = packet_bytes % sizeof(lane) == 0;
    static constexpr std::size_t depth = loads_in_flight(sizeof(lane));
    static constexpr std::size_t tile = depth * block_threads;

    std::byte* target;
    const std::byte* strided;
    std::size_t stride;
    const std::byte* own;
    int own_place;
    int sources;
    stretch packets;  ///< the aligned middle
    stretch singles;  ///< the elements on either side of it
    Rule rule;

    TUTTI_HOST_DEVICE void operator()(thread_place place) const {
        if constexpr (fits_packets) sweep<lane, packet_bytes / sizeof(lane), packet_bytes>(packets, place);
        sweep<element, 1, alignof(element)>(singles, place);
    }

private:
    template <class Lane, std::size_t Lanes, std::size_t Alignment>
    TUTTI_HOST_DEVICE void sweep(const stretch& part, thread_place place) const {
        TUTTI_ROLLED for (std::size_t first = (place.block * tile) + place.thread; first < part.units;
                          first += place.blocks * tile) {
            // Past the end a thread takes its first unit again, which leaves no branch between its loads.
            row<std::size_t, depth> offsets;
            TUTTI_UNROLLED for (std::size_t k = 0; k < depth; ++k) {
                const std::size_t unit = first + (k * block_threads);
                const std::size_t offset = (unit < part.units ? unit : first) * Lanes * sizeof(Lane);
                offsets.at[k] = offset < part.gap_at ? offset : offset + part.gap;
            }
            reduce<Lane, Lanes, Alignment>(offsets, part.units - first);
        }
    }

    /// Every load comes before the first store, so the target may be a source.
    template <class Lane, std::size_t Lanes, std::size_t Alignment>
    TUTTI_HOST_DEVICE void reduce(const row<std::size_t, depth>& offsets, std::size_t units_left) const {
        using unit = row<Lane, Lanes>;
        row<unit, depth> values = fetch<unit, Alignment>(0, offsets);
        row<row<decltype(rule.read(values.at[0].at[0], 0)), Lanes>, depth> totals;
        TUTTI_UNROLLED for (std::size_t k = 0; k < depth; ++k) {
            TUTTI_UNROLLED for (std::size_t i = 0; i < Lanes; ++i) totals.at[k].at[i] =
                rule.read(values.at[k].at[i], 0);
        }
        TUTTI_ROLLED for (int source = 1; source < sources; ++source) {
            values = fetch<unit, Alignment>(source, offsets);
            TUTTI_UNROLLED for (std::size_t k = 0; k < depth; ++k) {
                TUTTI_UNROLLED for (std::size_t i = 0; i < Lanes; ++i) {
                    totals.at[k].at[i] = rule.combine(totals.at[k].at[i], rule.read(values.at[k].at[i], source));
                }
            }
        }
        TUTTI_UNROLLED for (std::size_t k = 0; k < depth; ++k) {
            unit result;
            TUTTI_UNROLLED for (std::size_t i = 0; i < Lanes; ++i) {
                result.at[i] = static_cast<Lane>(rule.write(totals.at[k].at[i]));
            }
            if (k * block_threads < units_left) store<unit, Alignment>(target + offsets.at[k], result);
        }
    }

    template <class Unit, std::size_t Alignment>
    [[nodiscard]] TUTTI_HOST_DEVICE row<Unit, depth> fetch(int source, const row<std::size_t, depth>& offsets) const {
        const std::byte* from = source == own_place ? own : strided + (static_cast<std::size_t>(source) * stride);
        row<Unit, depth> values;
        TUTTI_UNROLLED for (std::size_t k = 0; k < depth; ++k) values.at[k] =
            load<Unit, Alignment>(from + offsets.at[k]);
        return values;
    }
};

/// Sixteen lanes need more registers, and so do large elements.
template <class Rule>
inline constexpr unsigned resident_blocks<fold<Rule>> =
    sizeof(typename Rule::lane) == 1 || sizeof(typename Rule::lane) > packet_bytes ? 3 : resident_blocks<void>;

/// Whether the sources all reach a multiple of 16 where the target does.
inline bool in_step(const device_job& job) {
    const std::size_t phase = past_alignment(job.target);
    if (job.own_place >= 0 && past_alignment(job.own) != phase) return false;
    // If two neighbours agree then all do, and any four places hold such a pair.
    for (int source = 0; source < std::min(job.sources, 4); ++source) {
        const std::size_t distance = static_cast<std::size_t>(source) * job.stride;
        if (source != job.own_place && (past_alignment(job.strided) + distance) % packet_bytes != phase) return false;
    }
    return true;
}

template <class Launcher, class Rule>
int launch_fold(const device_job& job, const Rule& rule, stream_handle stream) {
    constexpr std::size_t size = sizeof(typename Rule::element);
    if (job.over_peers != nullptr) return launch_over_peers<Launcher>(*job.over_peers, rule, stream);
    if (job.bytes == 0) return cuda_table::success;
    const std::size_t head = std::min((packet_bytes - past_alignment(job.target)) % packet_bytes, job.bytes);
    // An element that is aligned to less than its size, as a complex number is, may straddle every packet's edge.
    const bool wide = fold<Rule>::fits_packets && head % size == 0 && in_step(job);
    const std::size_t middle = wide ? (job.bytes - head) / packet_bytes * packet_bytes : 0;
    const stretch packets{middle / packet_bytes, 0, head};
    const stretch singles{(job.bytes - middle) / size, head, middle};
    const fold<Rule> body{job.target,  job.strided, job.stride, job.own, job.own_place,
                          job.sources, packets,     singles,    rule};
    return Launcher::launch(body, blocks_for(pieces_of(std::max(packets.units, singles.units), body.tile)), stream);
}

template <class Launcher, class Rule>
int load_fold() {
    const int code = Launcher::template load<fold<Rule>>();
    return code != cuda_table::success ? code : Launcher::template load_blocks<over_peers<Rule, peer_parts>>();
}

}  // namespace tutti::detail::simt
