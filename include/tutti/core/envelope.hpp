// What travels beside every piece of data, so that it is used only by the call that it was meant for.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tutti/core/element.hpp"
#include "tutti/core/operators.hpp"
#include "tutti/core/text.hpp"

namespace tutti {
namespace detail {

enum class call_kind : std::uint8_t {
    all_reduce,
    reduce,
    reduce_scatter,
    broadcast,
    all_gather,
    gather,
    scatter,
    all_to_all,
    barrier,
    send,
    recv,
    split,
    allocate,
    attach,
};

constexpr std::string_view name_of(call_kind kind) {
    constexpr std::array names{"all_reduce", "reduce",  "reduce_scatter", "broadcast", "all_gather",
                               "gather",     "scatter", "all_to_all",     "barrier",   "send",
                               "recv",       "split",   "allocate",       "attach"};
    return name_in(names, kind);
}

constexpr bool is_pair(call_kind kind) { return kind == call_kind::send || kind == call_kind::recv; }

constexpr bool reduces(call_kind kind) {
    return kind == call_kind::all_reduce || kind == call_kind::reduce || kind == call_kind::reduce_scatter;
}

constexpr bool has_root(call_kind kind) {
    using enum call_kind;
    return kind == reduce || kind == broadcast || kind == gather || kind == scatter;
}

/// Whether the data is one block for each rank, and not a single block.
constexpr bool has_blocks(call_kind kind) {
    using enum call_kind;
    return kind == reduce_scatter || kind == all_gather || kind == gather || kind == scatter || kind == all_to_all;
}

/// Every algorithm has the same form of these, and their counts may be known only pair by pair.
constexpr bool is_direct_move(call_kind kind) {
    return kind == call_kind::gather || kind == call_kind::scatter || kind == call_kind::all_to_all;
}

/// What two ranks must agree on before one uses the other's data. The fields, not a hash, so that errors can quote it.
struct fingerprint {
    std::uint32_t number = 0;  ///< of the collective in its group, or of the message between its pair; wraps
    call_kind kind : 4;
    operation op : 4;
    element type = element::opaque;
    std::uint16_t algorithm = 0;
    std::int32_t root = 0;

    friend bool operator==(const fingerprint&, const fingerprint&) = default;
};

/// "all_reduce(sum) of 1000 x float32"
[[gnu::cold]] inline std::string describe(const fingerprint& call, std::uint64_t block_bytes) {
    std::string text(name_of(call.kind));
    if (call.kind == call_kind::barrier || call.kind >= call_kind::split) return text;
    if (call.op != operation::none) text += concat("(", name_of(call.op), ")");
    text += concat(" of ", block_bytes / size_of(call.type), " x ", name_of(call.type),
                   has_blocks(call.kind) ? " a block" : "");
    if (has_root(call.kind)) text += concat(", root ", call.root);
    return text;
}

}  // namespace detail

/// The label on a piece of data. A transport carries it as plain bytes and need not look inside.
struct envelope {
    detail::fingerprint call{};
    std::uint32_t weight = 0;       ///< how many ranks' values the piece is a reduction of
    std::uint64_t block_bytes = 0;  ///< the length of the block that it was cut from
};

}  // namespace tutti
