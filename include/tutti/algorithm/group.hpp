// The ranks that an algorithm works on, as one of them sees them.
#pragma once

#include <cstddef>
#include <span>

#include "tutti/algorithm/extent.hpp"

namespace tutti {

/// An ordered list of ranks. Algorithms reckon in positions and address in ranks, so that the same algorithm serves
/// the whole communicator or any part of it in any order.
class group {
public:
    /// `members` must outlive the group.
    group(std::span<const int> members, int self) : members_(members), self_(self) {}

    [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }

    /// The position of the rank whose schedule is being written.
    [[nodiscard]] int self() const { return self_; }

    /// The rank at a position, which wraps around.
    [[nodiscard, gnu::noinline]] int operator[](int position) const {
        return members_[static_cast<std::size_t>(detail::wrap(position, size()))];
    }

    [[nodiscard]] int next() const { return (*this)[self_ + 1]; }
    [[nodiscard]] int previous() const { return (*this)[self_ - 1]; }
    [[nodiscard]] std::span<const int> members() const { return members_; }

private:
    std::span<const int> members_;
    int self_;
};

}  // namespace tutti
