#include "subgroup.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>

namespace tutti::pytorch {
namespace {

/// The members of a group to be. They talk through the first of them, under a tag that only the same list gives.
class founders {
public:
    founders(host_path& parent, mail& post, const std::vector<int>& ranks, duration timeout, std::string_view purpose)
        : parent_(&parent),
          post_(&post),
          ranks_(&ranks),
          timeout_(std::max(timeout, parent.timeout.load())),
          tag_(tag_of(ranks, purpose)) {}

    std::vector<std::uint64_t> all_gather(std::uint64_t own) {
        std::vector<std::uint64_t> all(ranks_->size(), own);
        const bytes whole = std::as_writable_bytes(std::span(all));
        if (parent_->rank() != ranks_->front()) {
            talk(call_kind::send, 0, 1, [&](std::size_t) { return whole.first(sizeof own); });
            talk(call_kind::recv, 0, 1, [&](std::size_t) { return whole; });
        } else {
            talk(call_kind::recv, 1, all.size(),
                 [&](std::size_t i) { return whole.subspan(i * sizeof own, sizeof own); });
            talk(call_kind::send, 1, all.size(), [&](std::size_t) { return whole; });
        }
        return all;
    }

private:
    static std::int64_t tag_of(const std::vector<int>& ranks, std::string_view purpose) {
        const std::string_view list(reinterpret_cast<const char*>(ranks.data()), ranks.size() * sizeof(int));
        return static_cast<std::int64_t>(detail::digest(detail::concat(purpose, list)) >> 2 | std::uint64_t{1} << 62);
    }

    /// With the members from `first` up to `last`. It throws only once no call uses the buffers.
    template <class Buffer>
    void talk(call_kind kind, std::size_t first, std::size_t last, Buffer buffer_of) {
        std::vector<std::exception_ptr> failures(last);
        std::atomic<std::size_t> left = last - first;
        for (std::size_t i = first; i < last; ++i) {
            const auto end = [&, i](const std::exception_ptr& failure) { failures[i] = failure, --left; };
            try {
                if (kind == call_kind::send) {
                    post_->send(buffer_of(i), c10::kByte, (*ranks_)[i], tag_, timeout_, end);
                } else {
                    post_->receive(buffer_of(i), c10::kByte, (*ranks_)[i], tag_, timeout_,
                                   [end](int, const auto& failure) { end(failure); });
                }
            } catch (const error&) {
                end(std::current_exception());
            }
        }
        parent_->await([&] { return left == 0; });
        for (const std::exception_ptr& failure : failures) {
            if (failure) parent_->report(failure);
        }
    }

    host_path* parent_;
    mail* post_;
    const std::vector<int>* ranks_;
    duration timeout_;
    std::int64_t tag_;
};

void require_members(const host_path& parent, std::vector<int> ranks) {
    std::sort(ranks.begin(), ranks.end());
    if (!std::binary_search(ranks.begin(), ranks.end(), parent.rank()) || ranks.front() < 0 ||
        ranks.back() >= parent.size() || std::adjacent_find(ranks.begin(), ranks.end()) != ranks.end())
        detail::fail("a new group's ranks must differ, lie from 0 to ", parent.size() - 1, " and include this one");
}

}  // namespace

communicator make_subgroup(host_path& parent, mail& post, const std::vector<int>& ranks, duration timeout,
                           std::string_view purpose) {
    require_members(parent, ranks);
    detail::lean_vector<detail::member> members;
    const std::shared_ptr<detail::session> home = parent.with_door([&](auto& door) {
        for (const int rank : ranks) members.push_back({door.group().books().links().at(rank).world_rank, 0, {}});
        return door.home();
    });
    founders everyone(parent, post, ranks, timeout, purpose);
    const auto [number, box] = home->control().room().open_inbox();
    try {
        const std::vector<std::uint64_t> numbers = everyone.all_gather(number);
        for (std::size_t i = 0; i < numbers.size(); ++i) members[i].group_number = numbers[i];

        detail::group_draft draft(home, std::move(members), box);
        draft.offer_segment();
        everyone.all_gather(0);  // nobody may send before all have opened their streams
        auto memory = draft.await_segment(ranks, parent.timeout);
        return communicator(
            detail::front_door<detail::native_transport>(home, draft.finish(std::move(memory), timeout)));
    } catch (const error& failure) {
        parent.give_up(detail::concat("could not make a new group: ", detail::cause_of(failure)));
        throw error(detail::concat(detail::cause_of(failure), "\nThis was in ", purpose), failure.ranks());
    }
}

}  // namespace tutti::pytorch
