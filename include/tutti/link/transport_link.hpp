// A program's own transport as a link.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tutti/core/error.hpp"
#include "tutti/core/lists.hpp"
#include "tutti/core/mix_bits.hpp"
#include "tutti/link/link.hpp"
#include "tutti/link/waker.hpp"

namespace tutti::detail {

/// For each rank, a number that stands for its host.
template <transport Transport>
std::vector<int> hosts_of(Transport& own) {
    std::vector<int> hosts = counting(std::max<int>(own.size(), 0));
    if constexpr (requires {
                      { own.host(0) } -> std::integral;
                  }) {
        for (int& each : hosts) each = static_cast<int>(own.host(each));
    }
    return hosts;
}

template <transport Transport>
class transport_link final : public link {
public:
    explicit transport_link(Transport own) : transport_link(std::make_shared<Transport>(std::move(own)), {}, 0) {}

    /// `ranks` has the transport's number for each rank of the group. It is empty where those are the same.
    transport_link(std::shared_ptr<Transport> own, std::vector<int> ranks, std::uint64_t id)
        : transport_(std::move(own)), ranks_(std::move(ranks)), id_(id) {
        if constexpr (wakes) transport_->set_waker(waker(sleeper_));
    }

    transport_link(const transport_link&) = delete;
    transport_link& operator=(const transport_link&) = delete;
    ~transport_link() override { sleeper_->set(nullptr); }

    bool try_send(const outgoing& piece) override {
        return renumbering(
            [&] { return transport_->try_send({piece.way, number_of(piece.to[0])}, piece.header, piece.data); });
    }

    bool try_receive(route from, std::span<std::byte> buffer, arrival& found) override {
        return renumbering([&] { return transport_->try_receive({from.way, number_of(from.peer)}, buffer, found); });
    }

    void abandon() override {
        if constexpr (requires { transport_->abandon(); }) transport_->abandon();
    }

    bool rings(doorbell& bell) override {
        if constexpr (wakes) sleeper_->set(&bell);
        return wakes;
    }

    [[nodiscard]] bool can_split() const override { return has_split<Transport>; }

    /// Where the transport has no `split`, the new link takes it over.
    [[nodiscard]] std::unique_ptr<link> split(const link_setup& setup) const override {
        std::vector<int> ranks = setup.old_ranks;
        for (int& each : ranks) each = each < 0 ? each : number_of(each);
        if constexpr (has_split<Transport>) {
            std::vector<int> members;
            for (int& each : ranks) {
                if (each >= 0) members.push_back(std::exchange(each, static_cast<int>(members.size())));
            }
            // Both parts of a composed group may be of one family of transports.
            const std::uint64_t id = mix_bits(mix_bits(id_) + setup.id);
            auto part = std::make_shared<Transport>(transport_->split(std::span<const int>(members), id));
            return std::make_unique<transport_link>(std::move(part), std::move(ranks), id);
        } else {
            return std::make_unique<transport_link>(transport_, std::move(ranks), id_);
        }
    }

private:
    static constexpr bool wakes = requires(Transport& own) { own.set_waker(waker()); };

    [[nodiscard]] int number_of(int rank) const {
        return ranks_.empty() ? rank : ranks_[static_cast<std::size_t>(rank)];
    }

    /// The words of its error are the program's, so they can only be explained.
    template <class Attempt>
    [[nodiscard]] bool renumbering(Attempt attempt) const {
        try {
            return attempt();
        } catch (const error& failure) {
            if (ranks_.empty()) throw;
            std::string text(cause_of(failure));
            std::vector<int> at_fault;
            for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
                if (!contains(failure.ranks(), number_of(rank))) continue;
                at_fault.push_back(rank);
                if (number_of(rank) != rank)
                    text += concat("\nThe transport's rank ", number_of(rank), " is rank ", rank, ".");
            }
            throw error(failure.kind(), text, std::move(at_fault));
        }
    }

    std::shared_ptr<Transport> transport_;
    std::vector<int> ranks_;
    std::uint64_t id_;
    std::shared_ptr<wake_target> sleeper_ = std::make_shared<wake_target>();
};

}  // namespace tutti::detail
