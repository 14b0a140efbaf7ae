// What ranks must agree on about a call.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "tutti/core/envelope.hpp"

namespace tutti::detail {

/// A name that the program gives a collective. All of it counts, and its start is kept for messages.
struct call_label {
    std::uint32_t digest = 0;  ///< 0 for none
    std::array<char, 28> start{};

    static call_label of(std::string_view text) {
        call_label made{text.empty() ? 0 : short_digest(text)};
        text.copy(made.start.data(), made.start.size());
        return made;
    }

    /// Its start, with no control characters.
    [[nodiscard]] std::string text() const {
        std::string shown;
        for (const char c : start) {
            if (c != '\0') shown += static_cast<unsigned char>(c) < ' ' ? '?' : c;
        }
        return shown;
    }
};

/// Negative tags are not the program's.
inline std::string name_tag(int tag) { return tag <= 0 ? "" : concat(" with tag ", tag); }

/// Each piece of data carries its short form, the `fingerprint`. The flight recorder keeps it whole.
struct signature {
    std::uint64_t number = 0;  ///< from 1, among the group's collectives, or the sends to or receives from one peer
    std::uint64_t block_bytes = 0;
    std::int32_t root = 0;            ///< or the peer of a send or a receive
    std::uint32_t counts_digest = 0;  ///< 0 where the blocks are equal
    std::uint16_t algorithm = 0;
    call_kind kind = call_kind::barrier;
    element type = element::opaque;
    operation op = operation::none;
    std::array<std::uint8_t, 2> unused{};
    call_label label{};

    /// The label, and counts that all ranks share, go into the number, where they take no space.
    [[nodiscard]] fingerprint fingerprint_with(int tag) const {
        const std::uint32_t salt = label.digest ^ (is_direct_move(kind) ? 0 : counts_digest);
        return fingerprint{static_cast<std::uint32_t>(number) ^ salt,
                           is_pair(kind) ? call_kind::send : kind,
                           op,
                           type,
                           algorithm,
                           has_root(kind) ? root : tag};
    }

    /// "call 2 (all_reduce)", or "recv 1 from rank 0"
    [[nodiscard]] std::string name() const {
        return is_pair(kind) ? concat(name_of(kind), " ", number, peer())
                             : concat("call ", number, " (", name_of(kind), ")");
    }

    /// "all_reduce(sum) of 1000 x float32, labelled "loss""
    [[nodiscard]] std::string text() const {
        std::string line = describe(fingerprint{0, kind, op, type, 0, root}, block_bytes);
        if (is_pair(kind)) line += peer();
        if (counts_digest != 0) line += concat(" on average, with counts whose checksum is ", counts_digest);
        if (label.digest == 0) return line;
        line += concat(", labelled \"", label.text());
        return label.start.back() == '\0' ? line + "\"" : concat(line, "...\" (checksum ", label.digest, ")");
    }

    /// "call 2, all_reduce(sum) of ...", where it is a collective
    [[nodiscard]] std::string numbered_text() const {
        return is_pair(kind) ? text() : concat("call ", number, ", ", text());
    }

private:
    [[nodiscard]] std::string peer() const {
        return concat(kind == call_kind::send ? " to rank " : " from rank ", root);
    }
};

}  // namespace tutti::detail
