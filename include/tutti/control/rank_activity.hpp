#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

namespace tutti::detail {

class group_state;

/// What the groups of one rank that come from one world are doing, for `tutti status`. Any thread may use it.
class rank_activity {
public:
    std::atomic<const group_state*> latest = nullptr;  ///< that has begun a call; only to be compared
    std::atomic<std::uint64_t> waited_nanoseconds = 0;

    /// By world rank.
    using byte_counts = std::map<int, std::uint64_t>;

    void add(const group_state& group) {
        const std::lock_guard lock(mutex_);
        groups_.push_back(&group);
    }

    void remove(const group_state& group, const byte_counts& received) {
        const std::lock_guard lock(mutex_);
        std::erase(groups_, &group);
        for (const auto& [peer, bytes] : received) received_earlier_[peer] += bytes;
    }

    /// Calls `look(groups, bytes)`, with what the groups that are gone have received. No group ends meanwhile.
    template <class Look>
    void inspect(Look look) {
        const std::lock_guard lock(mutex_);
        look(groups_, received_earlier_);
    }

private:
    std::mutex mutex_;
    std::vector<const group_state*> groups_;
    byte_counts received_earlier_;
};

}  // namespace tutti::detail
