// What ranks tell each other outside the data path, and where it waits to be read.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/core/lean_vector.hpp"
#include "tutti/core/record.hpp"
#include "tutti/os/shared_memory.hpp"

namespace tutti::detail {

/// How many calls of each kind a rank has finished; sends and receives are with one peer.
struct tally {
    std::uint64_t collectives = 0;
    std::uint64_t sends = 0;
    std::uint64_t receives = 0;
};

/// A rank's last word to a group: it leaves, or has failed. Calls that it finished can still finish everywhere.
struct farewell {
    int from = 0;
    tally finished;
    std::optional<error> failure;
};

struct notice {
    std::uint64_t group = 0;  ///< as its receiver numbers it
    int from = 0;             ///< a rank of that group
    std::optional<farewell> last_word;
    memory_offer memory;  ///< what a notice that is no farewell brings

    [[nodiscard, gnu::cold]] std::string encode() const {
        record_writer record;
        record.put(group).put(from).put<std::uint8_t>(last_word ? 1 : 0);
        if (last_word) record.put(last_word->finished).put<std::uint8_t>(last_word->failure ? 1 : 0);
        if (last_word && last_word->failure) put_error(record, *last_word->failure);
        return record.bytes();
    }

    [[gnu::cold]] static notice decode(std::string_view bytes) {
        record_reader record(bytes);
        notice read{record.get<std::uint64_t>(), record.get<int>(), {}, {}};
        if (record.get<std::uint8_t>() == 0) return read;
        read.last_word = {read.from, record.get<tally>(), {}};
        if (record.get<std::uint8_t>() != 0) read.last_word->failure = get_error(record);
        return read;
    }
};

/// The notices for one group. Any thread may deliver; the group's own takes them out.
class inbox {
public:
    [[gnu::cold]] void deliver(notice news) {
        const std::lock_guard lock(mutex_);
        if (news.last_word) {
            farewells_.push_back(std::move(*news.last_word));
            farewell_count_ = farewells_.size();
        } else {
            memory_.push_back({news.from, std::move(news.memory.mapping)});
        }
    }

    /// Brings `seen` up to date. Takes no lock unless there is news.
    void read_farewells(lean_vector<farewell>& seen) {
        if (farewell_count_.load() == seen.size()) return;
        const std::lock_guard lock(mutex_);
        seen = farewells_;
    }

    /// The next memory from a rank, if it has come: null where this process could not map it.
    [[gnu::cold]] std::optional<std::shared_ptr<shared_memory>> take_memory(int from) {
        const std::lock_guard lock(mutex_);
        for (mapped_offer* offer = memory_.begin(); offer != memory_.end(); ++offer) {
            if (offer->from != from) continue;
            std::shared_ptr<shared_memory> found = std::move(offer->mapping);
            memory_.erase(offer);
            return found;
        }
        return std::nullopt;
    }

private:
    struct mapped_offer {
        int from;
        std::shared_ptr<shared_memory> mapping;
    };

    std::mutex mutex_;
    lean_vector<farewell> farewells_;
    std::atomic<std::size_t> farewell_count_ = 0;
    lean_vector<mapped_offer> memory_;
};

}  // namespace tutti::detail
