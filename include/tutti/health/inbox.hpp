// One rank's desk for one group: the notices that wait to be read, and what it says when it is asked.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tutti/core/lean_vector.hpp"
#include "tutti/core/time.hpp"
#include "tutti/health/notice.hpp"

namespace tutti::detail {

/// Any thread may use it.
class inbox {
public:
    /// Not an inquiry. Of a rank's testimonies and proposals, only the latest is kept.
    [[gnu::cold]] void deliver(const notice& news) {
        if (news.from < 0 || news.about > notice::subject::proposal) fail("a notice from another rank is damaged");
        const std::lock_guard lock(mutex_);
        if (news.about == notice::subject::farewell) {
            for (const farewell& earlier : farewells_) {
                if (earlier.from == news.from) return;
            }
            farewells_.push_back(farewell::decode(news.from, news.content));
            farewell_count_ = farewells_.size();
            return;
        }
        notice* const earlier = news.about == notice::subject::memory ? nullptr : find(news.about, news.from);
        notice& kept = earlier != nullptr ? *earlier : others_.push_back({});
        kept = {news.group, news.from, news.about, news.content, {nullptr, news.memory.mapping}};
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
        notice* const offer = find(notice::subject::memory, from);
        if (offer == nullptr) return std::nullopt;
        std::shared_ptr<shared_memory> found = std::move(offer->memory.mapping);
        others_.erase(offer);
        return found;
    }

    /// Empty if none has come.
    [[nodiscard, gnu::cold]] std::string latest(notice::subject about, int from) {
        const std::lock_guard lock(mutex_);
        const notice* const found = find(about, from);
        return found != nullptr ? found->content : "";
    }

    /// With no ranks, the rank no longer sleeps.
    [[gnu::cold]] void note_wait(std::uint64_t collective, const std::vector<int>& awaited) {
        const std::lock_guard lock(mutex_);
        stalled_in_ = collective;
        awaited_ = awaited;
    }

    [[nodiscard, gnu::cold]] testimony testify(const inquiry& asked) {
        constexpr std::size_t near_the_call = 8;
        const std::lock_guard lock(mutex_);
        const bool binding = asked.binding != 0;
        testimony said = sworn_;
        if (!binding || sworn_until_.passed()) {
            said = {0,
                    true,
                    history.reached(),
                    stalled_in_,
                    awaited_,
                    disputes,
                    history.last(),
                    binding ? history.up_to(UINT64_MAX, call_history::capacity)
                            : history.up_to(asked.up_to, near_the_call)};
            if (binding) sworn_ = said, sworn_until_ = deadline(std::chrono::seconds(5));
        }
        said.serial = asked.serial;
        return said;
    }

    std::uint64_t next_serial() { return ++serial_; }

    call_history history;
    std::atomic<int> disputes = -1;  ///< as in `testimony`

private:
    notice* find(notice::subject about, int from) {
        for (notice& each : others_) {
            if (each.about == about && each.from == from) return &each;
        }
        return nullptr;
    }

    std::mutex mutex_;
    lean_vector<farewell> farewells_;
    std::atomic<std::size_t> farewell_count_ = 0;
    lean_vector<notice> others_;
    std::uint64_t stalled_in_ = 0;
    std::vector<int> awaited_;
    testimony sworn_;
    deadline sworn_until_{duration::zero()};
    std::atomic<std::uint64_t> serial_ = 0;
};

}  // namespace tutti::detail
