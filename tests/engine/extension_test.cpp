// A user's own algorithm and transport.
#include <mutex>
#include <optional>

#include "support/data.hpp"
#include "support/ranks.hpp"

using namespace test;

namespace {

/// Sends its data again for each reader, which is more than staging holds for one round.
struct spendthrift {
    static void all_reduce(tutti::schedule& steps, tutti::group ranks, tutti::extent data) {
        for (int hop = 1; hop < ranks.size(); ++hop) steps.send(ranks[ranks.self() + hop], data);
        steps.reduce(ranks.members(), data);
        steps.next();
    }
};

struct forgetful {
    static void all_reduce(tutti::schedule& steps, tutti::group ranks, tutti::extent data) {
        tutti::ring::reduce_scatter(steps, ranks, data);
    }
};

/// The least helpful transport that the concept allows: a send is done only when its receiver has taken it.
class handshake_transport {
public:
    struct offer {
        tutti::envelope label;
        std::span<const std::byte> data;
        bool taken = false;
    };

    struct board {
        std::mutex mutex;
        std::map<std::tuple<tutti::lane, int, int>, offer> offers;
    };

    handshake_transport(board& shared, int rank, int size) : board_(&shared), rank_(rank), size_(size) {}

    [[nodiscard]] int rank() const { return rank_; }
    [[nodiscard]] int size() const { return size_; }

    bool try_send(tutti::route to, const tutti::envelope& label, std::span<const std::byte> data) {
        const std::lock_guard lock(board_->mutex);
        const auto posted = board_->offers.try_emplace({to.way, rank_, to.peer}, offer{label, data}).first;
        if (!posted->second.taken) return false;
        board_->offers.erase(posted);
        return true;
    }

    bool try_receive(tutti::route from, std::span<std::byte> landing, tutti::arrival& found) {
        const std::lock_guard lock(board_->mutex);
        const auto posted = board_->offers.find({from.way, from.peer, rank_});
        if (posted == board_->offers.end() || std::exchange(posted->second.taken, true)) return false;
        found = {posted->second.label, landing.first(std::min(landing.size(), posted->second.data.size()))};
        std::copy_n(posted->second.data.begin(), found.data.size(), landing.begin());
        return true;
    }

private:
    board* board_;
    int rank_;
    int size_;
};

static_assert(tutti::transport<handshake_transport>);

}  // namespace

TEST_CASE("the user's own algorithm runs even where its messages overflow the staging space") {
    on_ranks(threads(48), [](communicator& world) {
        words data = words_of(world.rank(), 6000);
        world.all_reduce<spendthrift>(data, tutti::sum);
        EXPECT(data == sum_over(world.size(), data.size()));
    });
    on_ranks(hosts({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}), [](communicator& world) {
        words data = words_of(world.rank(), 200'000);
        world.all_reduce<spendthrift>(data, tutti::sum);
        EXPECT(data == sum_over(world.size(), data.size()));
    });
}

TEST_CASE("the user's own algorithm is refused if it is wrong") {
    on_ranks(threads(3), [](communicator& world) {
        expect_error([&] { static_cast<void>(world.all_reduce<forgetful>(1, tutti::sum)); },
                     "ends without the input of rank", {});
        EXPECT(world.all_reduce<spendthrift>(1, tutti::sum) == 3);
    });
}

TEST_CASE("every algorithm runs over a user's transport that buffers nothing") {
    const std::string algorithm = GENERATE(from_range(algorithms));
    handshake_transport::board board;
    on_ranks(threads(5), [&](communicator& native) {
        tutti::basic_communicator world(handshake_transport(board, native.rank(), 5), {.algorithm = algorithm});
        constexpr std::size_t block = 400'000;
        const auto own = static_cast<std::size_t>(world.rank()) * block;
        const words total = sum_over(5, 5 * block);
        words data = words_of(world.rank(), total.size());
        words out(data.size());
        world.async_all_reduce(data, out, tutti::sum).wait();
        EXPECT(out == total);
        out = data;
        world.reduce_scatter(out, out, tutti::sum);
        world.all_gather(out, out);
        EXPECT(out == total);
        out = data;
        world.reduce(out, tutti::sum, 2);
        world.broadcast(out, 2);
        EXPECT(out == total);
        world.send_recv(data, (world.rank() + 1) % 5, data, (world.rank() + 4) % 5);
        world.all_to_all(data, data);
        for (std::size_t from = 0; from < 5; ++from)
            EXPECT(data[from * block] == word(static_cast<int>(from + 4) % 5, own));
    });
}
