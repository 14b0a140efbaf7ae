// The kernels that pack, unpack and clip gradients.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tutti/cuda/geometry.hpp"
#include "tutti/cuda/gradient_job.hpp"
#include "tutti/cuda/primitives.hpp"

namespace tutti::detail::simt {

/// The values of a piece that fall to one thread, in runs that each fill a packet of the narrower type. Which they are
/// does not depend on the tensor's address, so ranks whose tensors lie differently still come to the same norm.
template <class Tensor, class Wire = Tensor>
class thread_share {
    using value = typename format<Tensor>::stored;
    using sent = typename format<Wire>::stored;

public:
    static constexpr std::size_t lanes = packet_bytes / (sizeof(Tensor) < sizeof(Wire) ? sizeof(Tensor) : sizeof(Wire));
    static constexpr std::size_t runs = gradient_piece::most_values / lanes / block_threads;
    using tensor_run = row<value, lanes>;
    using wire_run = row<sent, lanes>;

    TUTTI_HOST_DEVICE thread_share(const gradient_job& job, std::size_t index, unsigned thread)
        : piece_(job.pieces[index]), packets_(job.bucket + piece_.start), thread_(thread) {}

    /// For a piece that is packed elsewhere than in its bucket, or nowhere.
    TUTTI_HOST_DEVICE thread_share(const gradient_piece& piece, unsigned thread, std::byte* packets = nullptr)
        : piece_(piece), packets_(packets), thread_(thread) {}

    [[nodiscard]] TUTTI_HOST_DEVICE bool has(std::size_t run, std::size_t lane = 0) const {
        return first(run) + static_cast<unsigned>(lane) < static_cast<unsigned>(piece_.count);
    }

    /// Zero past the tensor's end.
    [[nodiscard]] TUTTI_HOST_DEVICE tensor_run read_tensor(std::size_t run) const {
        tensor_run values;
        if (wide(run)) {
            values = load_packets(in_tensor(run));
        } else {
            TUTTI_UNROLLED for (std::size_t i = 0; i < lanes; ++i) {
                values.at[i] = has(run, i) ? in_tensor(run)[i] : value{};
            }
        }
        return values;
    }

    TUTTI_HOST_DEVICE void write_tensor(std::size_t run, const tensor_run& values) const {
        if (wide(run)) {
            store_packets(in_tensor(run), values);
        } else {
            TUTTI_UNROLLED for (std::size_t i = 0; i < lanes; ++i) {
                if (has(run, i)) in_tensor(run)[i] = values.at[i];
            }
        }
    }

    [[nodiscard]] TUTTI_HOST_DEVICE wire_run read_bucket(std::size_t run) const {
        return has(run) ? load_packets(in_bucket(run)) : wire_run{};
    }

    TUTTI_HOST_DEVICE void write_bucket(std::size_t run, const wire_run& values) const {
        if (has(run)) store_packets(in_bucket(run), values);
    }

private:
    template <class T>
    TUTTI_HOST_DEVICE static row<T, lanes> load_packets(const T* from) {
        constexpr std::size_t each = packet_bytes / sizeof(T);
        row<row<T, each>, lanes / each> packets;
        TUTTI_UNROLLED for (std::size_t i = 0; i < lanes / each; ++i) {
            packets.at[i] = load<row<T, each>, packet_bytes>(from + (each * i));
        }
        return same_bits<row<T, lanes>>(packets);
    }

    template <class T>
    TUTTI_HOST_DEVICE static void store_packets(T* to, const row<T, lanes>& values) {
        constexpr std::size_t each = packet_bytes / sizeof(T);
        const auto packets = same_bits<row<row<T, each>, lanes / each>>(values);
        TUTTI_UNROLLED for (std::size_t i = 0; i < lanes / each; ++i) {
            store<row<T, each>, packet_bytes>(to + (each * i), packets.at[i]);
        }
    }

    [[nodiscard]] TUTTI_HOST_DEVICE value* in_tensor(std::size_t run) const {
        return static_cast<value*>(piece_.values) + first(run);
    }

    [[nodiscard]] TUTTI_HOST_DEVICE sent* in_bucket(std::size_t run) const {
        return reinterpret_cast<sent*>(packets_) + first(run);
    }

    [[nodiscard]] TUTTI_HOST_DEVICE unsigned first(std::size_t run) const {
        return static_cast<unsigned>(((run * block_threads) + thread_) * lanes);
    }

    [[nodiscard]] TUTTI_HOST_DEVICE bool wide(std::size_t run) const {
        return has(run, lanes - 1) && past_alignment(piece_.values) == 0;
    }

    gradient_piece piece_;
    std::byte* packets_;
    unsigned thread_;
};

/// With a weight of 0 it does not read the tensors, which may be gone.
template <class Tensor, class Wire>
struct pack {
    using share = thread_share<Tensor, Wire>;
    using real = accumulator_t<Tensor>;

    gradient_job job;
    real weight;

    TUTTI_HOST_DEVICE void operator()(thread_place place) const {
        const real by = factor();
        TUTTI_ROLLED for (std::size_t piece = place.block; piece < job.piece_count; piece += place.blocks) {
            take(share(job, piece, place.thread), by);
        }
    }

    [[nodiscard]] TUTTI_HOST_DEVICE real factor() const {
        return job.largest_weight != nullptr ? over(weight, real{*job.largest_weight}) : weight;
    }

    TUTTI_HOST_DEVICE void take(const share& mine, real by) const {
        if (weight == 0) {
            TUTTI_UNROLLED for (std::size_t run = 0; run < share::runs; ++run) mine.write_bucket(run, {});
            return;
        }
        row<typename share::tensor_run, share::runs> values;
        TUTTI_UNROLLED for (std::size_t run = 0; run < share::runs; ++run) values.at[run] = mine.read_tensor(run);
        TUTTI_UNROLLED for (std::size_t run = 0; run < share::runs; ++run) {
            typename share::wire_run narrowed;
            TUTTI_UNROLLED for (std::size_t i = 0; i < share::lanes; ++i) {
                narrowed.at[i] = format<Wire>::narrow(times(format<Tensor>::widen(values.at[run].at[i]), by));
            }
            mine.write_bucket(run, narrowed);
        }
    }
};

/// A float's square is exact in a double, so fusing it with the addition changes nothing.
TUTTI_HOST_DEVICE double plus_square(double sum, float value) { return sum + (double{value} * value); }
TUTTI_HOST_DEVICE double plus_square(double sum, double value) { return plus(sum, times(value, value)); }

/// A summing body: its sum is the squared norm of the values as it stores them.
template <class Tensor, class Wire>
struct unpack {
    using share = thread_share<Tensor, Wire>;
    using real = accumulator_t<Tensor>;

    gradient_job job;
    real divisor;
    const float* loss_scale;  ///< may be null

    TUTTI_HOST_DEVICE double operator()(thread_place place) const {
        const real by = whole_divisor();
        double squares = 0;
        TUTTI_ROLLED for (std::size_t piece = place.block; piece < job.piece_count; piece += place.blocks) {
            squares = take(share(job, piece, place.thread), by, squares);
        }
        return squares;
    }

    [[nodiscard]] TUTTI_HOST_DEVICE real whole_divisor() const {
        const real relative = job.largest_weight != nullptr ? over(divisor, real{*job.largest_weight}) : divisor;
        return loss_scale != nullptr ? times(relative, real{*loss_scale}) : relative;
    }

    /// Returns `squares` with those of the share added.
    [[nodiscard]] TUTTI_HOST_DEVICE double take(const share& mine, real by, double squares) const {
        row<typename share::wire_run, share::runs> packets;
        TUTTI_UNROLLED for (std::size_t run = 0; run < share::runs; ++run) packets.at[run] = mine.read_bucket(run);
        TUTTI_UNROLLED for (std::size_t run = 0; run < share::runs; ++run) {
            if (!mine.has(run)) break;
            typename share::tensor_run values;
            TUTTI_UNROLLED for (std::size_t i = 0; i < share::lanes; ++i) {
                values.at[i] = format<Tensor>::narrow(over(format<Wire>::widen(packets.at[run].at[i]), by));
                squares = plus_square(squares, mine.has(run, i) ? format<Tensor>::widen(values.at[i]) : real{});
            }
            mine.write_tensor(run, values);
        }
        return squares;
    }

    [[nodiscard]] TUTTI_HOST_DEVICE block_sums& sums() const { return *job.sums; }

    TUTTI_HOST_DEVICE void finish(double squares) const {
        constexpr std::uint64_t exponent = std::uint64_t{0x7ff} << 52;
        if (job.continues) squares = plus(job.summary->squared_norm, squares);
        job.summary->squared_norm = squares;
        job.summary->norm = root(squares);
        job.summary->finite = (same_bits<std::uint64_t>(squares) & exponent) != exponent;
    }
};

struct compare_scales {
    comparison_job job;

    TUTTI_HOST_DEVICE void operator()(thread_place place) const {
        constexpr std::uint32_t quiet_nan = 0x7fc00000;
        if (place.thread != 0) return;
        const std::uint32_t usual = job.values[job.ranks > 2 && job.values[1] == job.values[2] ? 1 : 0];
        int differing = -1;
        for (int rank = job.ranks; rank-- > 0;) differing = job.values[rank] == usual ? differing : rank;
        *job.agreed = same_bits<float>(differing < 0 ? usual : quiet_nan);
        if (differing >= 0) store_for_host(*job.differing_rank, static_cast<std::uint32_t>(differing));
    }
};

struct relocate_pieces {
    relocation_job job;

    TUTTI_HOST_DEVICE void operator()(thread_place place) const {
        TUTTI_ROLLED for (std::size_t piece = place.thread; piece < job.piece_count; piece += block_threads) {
            job.pieces[piece].values = job.values + (piece * gradient_piece::most_values * job.value_bytes);
        }
    }
};

template <class Tensor>
struct clip {
    using share = thread_share<Tensor>;

    gradient_job job;
    float max_norm;

    TUTTI_HOST_DEVICE void operator()(thread_place place) const {
        if (!job.summary->finite || job.summary->norm <= max_norm) return;
        const auto factor = static_cast<accumulator_t<Tensor>>(over(static_cast<double>(max_norm), job.summary->norm));
        TUTTI_ROLLED for (std::size_t piece = place.block; piece < job.piece_count; piece += place.blocks) {
            const share mine(job, piece, place.thread);
            row<typename share::tensor_run, share::runs> values;
            TUTTI_UNROLLED for (std::size_t run = 0; run < share::runs; ++run) values.at[run] = mine.read_tensor(run);
            TUTTI_UNROLLED for (std::size_t run = 0; run < share::runs; ++run) {
                TUTTI_UNROLLED for (auto& value : values.at[run].at) {
                    value = format<Tensor>::narrow(times(format<Tensor>::widen(value), factor));
                }
                mine.write_tensor(run, values.at[run]);
            }
        }
    }
};

// A thread's doubles take twice the registers.
template <>
inline constexpr unsigned resident_blocks<pack<double, double>> = 2;
template <>
inline constexpr unsigned resident_blocks<unpack<double, double>> = 2;
template <>
inline constexpr unsigned resident_blocks<clip<double>> = 2;

}  // namespace tutti::detail::simt
