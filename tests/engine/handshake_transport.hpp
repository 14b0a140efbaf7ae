#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <tutti/tutti.hpp>
#include <utility>
#include <vector>

namespace test {

/// The least helpful transport that the concept allows: a send is done only when its receiver has taken it.
class handshake_transport {
public:
    struct offer {
        tutti::envelope header;
        std::span<const std::byte> data;
        bool taken = false;
        std::vector<std::byte> kept{};  ///< once its sender has failed
    };

    struct shared_state {
        std::mutex mutex;
        std::map<std::tuple<tutti::lane, int, int>, offer> offers;
        int carried = 0;
        std::map<int, tutti::waker> wakers;
        std::map<std::uint64_t, std::unique_ptr<shared_state>> parts;
    };

    handshake_transport(shared_state& shared, int rank, int size) : shared_(&shared), rank_(rank), size_(size) {}

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return size_; }

    bool try_send(tutti::route to, const tutti::envelope& header, std::span<const std::byte> data) {
        const std::lock_guard lock(shared_->mutex);
        const auto [posted, is_new] = shared_->offers.try_emplace({to.way, rank_, to.peer}, offer{header, data});
        if (is_new) shared_->wakers[to.peer]();
        if (!posted->second.taken) return false;
        shared_->offers.erase(posted);
        ++shared_->carried;
        return true;
    }

    bool try_receive(tutti::route from, std::span<std::byte> recv_buffer, tutti::arrival& found) {
        const std::lock_guard lock(shared_->mutex);
        const auto posted = shared_->offers.find({from.way, from.peer, rank_});
        if (posted == shared_->offers.end() || std::exchange(posted->second.taken, true)) return false;
        found = {posted->second.header, recv_buffer.first(std::min(recv_buffer.size(), posted->second.data.size()))};
        std::copy_n(posted->second.data.begin(), found.data.size(), recv_buffer.begin());
        shared_->wakers[from.peer]();
        return true;
    }

    void abandon() {
        const std::lock_guard lock(shared_->mutex);
        for (auto& [key, posted] : shared_->offers) {
            if (std::get<1>(key) != rank_ || !posted.kept.empty()) continue;
            posted.kept.assign(posted.data.begin(), posted.data.end());
            posted.data = posted.kept;
        }
    }

protected:
    shared_state* shared_;

private:
    int rank_;
    int size_;
};

/// The same, with all else that a transport may have.
class full_transport : public handshake_transport {
public:
    /// `hosts` has each rank's.
    full_transport(shared_state& shared, int rank, std::vector<int> hosts)
        : handshake_transport(shared, rank, static_cast<int>(hosts.size())), hosts_(std::move(hosts)) {}

    [[nodiscard]] int host(int rank) const { return hosts_[static_cast<std::size_t>(rank)]; }

    void set_waker(tutti::waker wake) {
        const std::lock_guard lock(shared_->mutex);
        shared_->wakers[rank()] = std::move(wake);
    }

    full_transport split(std::span<const int> ranks, std::uint64_t id) {
        std::vector<int> hosts;
        for (const int each : ranks) hosts.push_back(host(each));
        const std::lock_guard lock(shared_->mutex);
        const auto part = shared_->parts.try_emplace(id, std::make_unique<shared_state>()).first;
        return {*part->second, static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin()), std::move(hosts)};
    }

private:
    std::vector<int> hosts_;
};

static_assert(tutti::transport<handshake_transport> && tutti::transport<full_transport>);

}  // namespace test
