#pragma once

#include <string>

#include "tutti/algorithm/method.hpp"
#include "tutti/core/envelope.hpp"
#include "tutti/core/error.hpp"

namespace tutti::detail {

/// Two ranks disagree on a call. Neither can tell which of them the rest agree with, so both are named.
[[noreturn, gnu::cold, gnu::noinline]] inline void fail_mismatch(int self, const envelope& own, int peer,
                                                                 const envelope& theirs) {
    const bool pair = is_pair(own.call.kind);
    const auto line = [&](int rank, const envelope& label, const envelope& other) {
        fingerprint shown = label.call;
        if (pair && &label == &own) shown.kind = call_kind::recv;
        std::string text = concat("\n  rank ", rank, "  ", describe(shown, label.block_bytes));
        if (shown.number != other.call.number) text += concat(", its call ", shown.number);
        if (shown.algorithm != other.call.algorithm) text += concat(", by ", method_name(shown.algorithm));
        if (pair && shown.root != other.call.root) text += concat(", after ", counted(shown.root, "collective"));
        return text;
    };
    const std::string own_line = line(self, own, theirs);
    const std::string their_line = line(peer, theirs, own);
    std::vector<int> ranks{std::min(self, peer)};
    if (peer != self) ranks.push_back(std::max(self, peer));
    throw error(
        concat(pair ? "message " : "call ", own.call.number, " differs between ranks",
               self < peer ? own_line + their_line : their_line + own_line,
               pair && own.call.root == theirs.call.root ? "\nA receive must have the type and the count of its send."
                                                         : "\nEvery rank must make the same calls in the same order."),
        ranks);
}

}  // namespace tutti::detail
