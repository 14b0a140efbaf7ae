// Stand-ins for data, with which the checker records how each value was made.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tutti/core/error.hpp"

namespace tutti::detail {

/// One rank's input in one cell, or an ordered combination of other symbols.
using symbol = std::uint32_t;

inline constexpr symbol no_symbol = ~symbol{0};

class symbol_table {
public:
    symbol_table(int ranks, std::size_t cells) : ranks_(static_cast<std::size_t>(ranks)), inputs_(ranks_ * cells) {}

    [[nodiscard]] symbol input(int rank, std::size_t cell) const {
        return static_cast<symbol>((cell * ranks_) + static_cast<std::size_t>(rank));
    }

    symbol combine(std::span<const symbol> parts) {
        if (parts.size() == 1) return parts[0];
        std::uint32_t total = 0;
        for (const symbol part : parts) total += weight(operands_.emplace_back(part));
        starts_.push_back(operands_.size());
        weights_.push_back(total);
        return static_cast<symbol>(inputs_ + starts_.size() - 2);
    }

    /// How many inputs went into it.
    [[nodiscard]] std::uint32_t weight(symbol value) const {
        return value < inputs_ || value == no_symbol ? 1 : weights_[value - inputs_];
    }

    /// Whether both are the same inputs combined in the same order, and so have the same bits.
    [[nodiscard]] bool same(symbol a, symbol b) const {
        std::vector<symbol> pending{a, b};
        while (!pending.empty()) {
            const symbol left = take(pending);
            const symbol right = take(pending);
            if (left == right) continue;
            if (operands(left).empty() || operands(left).size() != operands(right).size()) return false;
            for (std::size_t i = 0; i < operands(left).size(); ++i) {
                pending.push_back(operands(left)[i]);
                pending.push_back(operands(right)[i]);
            }
        }
        return true;
    }

    /// The rank and the cell of an input.
    [[nodiscard]] std::pair<int, std::size_t> origin(symbol value) const {
        return {static_cast<int>(value % ranks_), value / ranks_};
    }

    /// Empty if `result` combines the inputs in `cell` of the first `count` ranks, each once.
    [[nodiscard]] std::string fault_in_reduction(symbol result, std::size_t cell, int count) const {
        std::vector<bool> counted(static_cast<std::size_t>(count));
        for (std::vector<symbol> pending{result}; !pending.empty();) {
            const symbol next = take(pending);
            if (const auto parts = operands(next); !parts.empty()) {
                pending.insert(pending.end(), parts.begin(), parts.end());
                continue;
            }
            const std::size_t rank = next % ranks_;
            if (next / ranks_ != cell) return "ends with data from the wrong place";
            if (rank >= counted.size())
                return concat("counts the input of rank ", rank, ", which is not in its prefix");
            if (counted[rank]) return concat("counts the input of rank ", rank, " twice");
            counted[rank] = true;
        }
        const auto missed = std::find(counted.begin(), counted.end(), false);
        return missed == counted.end() ? "" : concat("ends without the input of rank ", missed - counted.begin());
    }

private:
    static symbol take(std::vector<symbol>& pending) {
        const symbol last = pending.back();
        pending.pop_back();
        return last;
    }

    [[nodiscard]] std::span<const symbol> operands(symbol value) const {
        if (value < inputs_ || value == no_symbol) return {};
        const std::size_t start = starts_[value - inputs_];
        return std::span(operands_).subspan(start, starts_[value - inputs_ + 1] - start);
    }

    std::size_t ranks_;
    std::size_t inputs_;
    std::vector<symbol> operands_;
    std::vector<std::size_t> starts_{0};
    std::vector<std::uint32_t> weights_;
};

}  // namespace tutti::detail
