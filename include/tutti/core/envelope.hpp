// What travels beside every piece of data, so that it is used only by the call that it was meant for.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>

#include "tutti/core/call_kind.hpp"
#include "tutti/core/element.hpp"
#include "tutti/core/operators.hpp"
#include "tutti/core/text.hpp"

namespace tutti {
namespace detail {

/// What two ranks must agree on before one uses the other's data. The fields, not a hash, so that errors can quote it.
struct fingerprint {
    std::uint32_t number = 0;  ///< of the collective in its group, or of the message between its pair; wraps
    call_kind kind : 5;
    operation op : 5;
    element type : 6;
    std::uint16_t algorithm = 0;
    std::int32_t root = 0;  ///< or the tag of a message

    /// A compiler would take the bit-fields apart.
    friend bool operator==(const fingerprint& a, const fingerprint& b) { return std::memcmp(&a, &b, sizeof a) == 0; }
};

static_assert(std::has_unique_object_representations_v<fingerprint>);

/// "all_reduce(sum) of 1000 x float32"
inline std::string describe(const fingerprint& call, std::uint64_t block_bytes) {
    std::string text(name_of(call.kind));
    if (call.kind == call_kind::barrier || call.kind >= call_kind::split) return text;
    if (call.op != operation::none) text += concat("(", name_of(call.op), ")");
    text += concat(" of ", block_bytes / size_of(call.type), " x ", name_of(call.type),
                   has_blocks(call.kind) ? " a block" : "");
    if (has_root(call.kind)) text += concat(", root ", call.root);
    return text;
}

namespace no_adl {

struct envelope {
    fingerprint call{};
    std::uint32_t weight = 0;       ///< how many ranks' values the piece is a reduction of
    std::uint64_t block_bytes = 0;  ///< the length of the block that it was cut from
};

}  // namespace no_adl
using no_adl::envelope;

static_assert(sizeof(envelope) == 24, "it shares a cache line with small data");

}  // namespace detail

/// The header of a piece of data. It is trivially copyable, and a transport carries its bytes. Its members and its
/// size may change between releases.
using envelope = detail::envelope;

}  // namespace tutti
