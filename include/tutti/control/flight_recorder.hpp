// What a rank remembers of its recent calls, for the other ranks to ask about.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tutti/core/signature.hpp"

namespace tutti::detail {

/// The thread that makes the calls writes it, without a lock, and any other may read it.
class flight_recorder {
public:
    static constexpr std::size_t capacity = 512;

    void add(const signature& made) {
        const bool pair = is_pair(made.kind);
        const auto words = std::bit_cast<plain_words>(made);
        shared_words& slot = pair ? last_pair_ : ring_[made.number % capacity];
        [&]<std::size_t... Word>(std::index_sequence<Word...>) {
            (slot[Word].store(words[Word], std::memory_order_release), ...);
        }(std::make_index_sequence<std::tuple_size_v<plain_words>>());
        if (!pair) reached_.store(made.number, std::memory_order_release);
        ends_in_pair_.store(pair, std::memory_order_release);
    }

    /// The number of the latest collective.
    [[nodiscard]] std::uint64_t reached() const { return reached_.load(std::memory_order_acquire); }

    /// For messages alone, since it may be read while it changes.
    [[nodiscard]] signature last() const { return read(ends_in_pair_ ? last_pair_ : ring_[reached() % capacity]); }

    /// The latest collectives up to a number, latest first.
    [[nodiscard]] std::vector<signature> up_to(std::uint64_t number, std::size_t most) const {
        std::vector<signature> found;
        for (number = std::min(number, reached()); number > 0 && found.size() < most; --number) {
            const signature one = read(ring_[number % capacity]);
            if (reached() + 1 - number >= capacity) break;  // its slot may be in use again
            found.push_back(one);
        }
        return found;
    }

private:
    using plain_words = std::array<std::uint64_t, sizeof(signature) / sizeof(std::uint64_t)>;
    using shared_words = std::array<std::atomic<std::uint64_t>, std::tuple_size_v<plain_words>>;

    static signature read(const shared_words& slot) {
        plain_words words{};
        for (std::size_t i = 0; i < words.size(); ++i) words[i] = slot[i].load(std::memory_order_acquire);
        return std::bit_cast<signature>(words);
    }

    std::array<shared_words, capacity> ring_{};
    shared_words last_pair_{};
    std::atomic<std::uint64_t> reached_ = 0;
    std::atomic<bool> ends_in_pair_ = false;
};

}  // namespace tutti::detail
