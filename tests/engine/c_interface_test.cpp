// <tutti/tutti.h>, as a C program calls it.
#include <tutti/tutti.h>

#include <barrier>
#include <cmath>
#include <cstring>

#include "support/ranks.hpp"

using namespace test;

namespace {

using ints = std::vector<int>;

void ok(tutti_status status) {
    if (status != TUTTI_OK) throw std::runtime_error(tutti_error_message());
}

bool failed_with(tutti_status status, tutti_status wanted, std::string_view words) {
    return status == wanted && std::string_view(tutti_error_message()).find(words) != std::string_view::npos;
}

/// Three processes that tutti_init joins.
void on_c_ranks(const std::function<void(tutti_comm*, int)>& body) {
    const int port = free_port();
    in_processes(3, [&](int rank) {
        set_variables({{"RANK", concat(rank)}, {"WORLD_SIZE", "3"}, {"TUTTI_RENDEZVOUS", concat("127.0.0.1:", port)}});
        tutti_comm* world = nullptr;
        ok(tutti_init(&world));
        EXPECT(tutti_rank(world) == rank && tutti_size(world) == 3);
        body(world, rank);
        tutti_destroy(world);
    });
}

/// Appends digits, so that the result shows the order.
void append_digits(void* into, const void* from, std::size_t count, void* base) {
    for (std::size_t i = 0; i < count * 2; ++i) {
        int& total = static_cast<int*>(into)[i];
        total = (total * *static_cast<int*>(base)) + static_cast<const int*>(from)[i];
    }
}

/// `ends(status)` ends the call that it is given, to which `how` was passed.
template <class End>
void make_c_reductions(tutti_comm* world, int rank, tutti_request** how, End ends) {
    const ints in{rank + 1, 10 * (rank + 1), 100};
    ints out(3);
    ends(tutti_all_reduce(world, in.data(), out.data(), 3, TUTTI_INT32, TUTTI_SUM, how));
    EXPECT(out == ints{6, 60, 300});
    ends(tutti_reduce(world, in.data(), rank == 1 ? out.data() : nullptr, 3, TUTTI_INT32, TUTTI_MAX, 1, how));
    EXPECT(rank != 1 || out == ints{3, 30, 100});
    out = {-1, -1, -1};
    ends(tutti_exclusive_scan(world, in.data(), out.data(), 1, TUTTI_INT32, TUTTI_SUM, how));
    ends(tutti_scan(world, in.data(), &out[1], 1, TUTTI_INT32, TUTTI_PROD, how));
    ends(tutti_reduce_scatter(world, in.data(), &out[2], 1, TUTTI_INT32, TUTTI_MIN, how));
    EXPECT(out == std::vector<ints>{{-1, 1, 1}, {1, 2, 10}, {3, 6, 100}}[static_cast<std::size_t>(rank)]);
    const std::array<std::size_t, 3> counts{2, 0, 1};
    out = in;
    ends(tutti_reduce_scatter_v(world, out.data(), out.data(), counts.data(), TUTTI_INT32, TUTTI_SUM, how));
    EXPECT(out == std::vector<ints>{{6, 60, 100}, in, {3, 30, 300}}[static_cast<std::size_t>(rank)]);
}

template <class End>
void make_c_moves(tutti_comm* world, int rank, tutti_request** how, End ends) {
    const auto self = static_cast<std::size_t>(rank);
    const std::array<std::size_t, 3> counts{2, 0, 1};
    const ints in{rank, rank + 10, rank + 20};
    ints out(3, rank);
    ends(tutti_barrier(world, how));
    ends(tutti_all_gather(world, out.data(), out.data(), 1, TUTTI_INT32, how));
    EXPECT(out == ints{0, 1, 2});
    ends(tutti_all_gather_v(world, in.data(), out.data(), counts.data(), TUTTI_OPAQUE(4), how));
    EXPECT(out == ints{0, 10, 2});
    ends(tutti_all_to_all(world, in.data(), out.data(), 1, TUTTI_INT32, how));
    EXPECT(out == ints{10 * rank, (10 * rank) + 1, (10 * rank) + 2});
    int* const at_root = rank == 2 ? out.data() : nullptr;
    const std::size_t* const roots_counts = rank == 2 ? counts.data() : nullptr;
    ends(tutti_gather(world, &in[1], at_root, 1, TUTTI_INT32, 2, how));
    int own = -1;
    ends(tutti_scatter(world, at_root, &own, 1, TUTTI_INT32, 2, how));
    EXPECT(own == rank + 10);
    ends(tutti_gather_v(world, &in[1], at_root, counts[self], roots_counts, TUTTI_INT32, 2, how));
    ints back(counts[self]);
    ends(tutti_scatter_v(world, at_root, back.data(), back.size(), roots_counts, TUTTI_INT32, 2, how));
    ends(tutti_broadcast(world, out.data(), 3, TUTTI_INT32, 2, how));
    EXPECT(out == ints{10, 20, 12} && std::equal(back.begin(), back.end(), &in[1]));
    const std::array<std::size_t, 3> from_each{counts[self], counts[self], counts[self]};
    out.resize(3 * counts[self]);
    ends(tutti_all_to_all_v(world, in.data(), out.data(), counts.data(), from_each.data(), TUTTI_INT32, how));
    EXPECT(out == std::vector<ints>{{0, 10, 1, 11, 2, 12}, {}, {20, 21, 22}}[self]);
    ends(tutti_send_recv(world, in.data(), 1, (rank + 1) % 3, &own, 1, (rank + 2) % 3, TUTTI_INT32, how));
    if (rank == 0) ends(tutti_send(world, &own, 1, TUTTI_INT32, 2, how));
    if (rank == 2) ends(tutti_recv(world, &own, 1, TUTTI_INT32, 0, how));
    EXPECT(own == (rank == 1 ? 0 : 2));
}

}  // namespace

TEST_CASE("C: every call gives its result, blocking and with a request") {
    on_c_ranks([](tutti_comm* world, int rank) {
        tutti_request* request = nullptr;
        for (tutti_request** how : {static_cast<tutti_request**>(nullptr), &request}) {
            const auto ends = [&](tutti_status status) {
                ok(status);
                EXPECT((request != nullptr) == (how != nullptr));
                ok(tutti_wait(&request));
            };
            make_c_reductions(world, rank, how, ends);
            make_c_moves(world, rank, how, ends);
        }
    });
}

TEST_CASE("C: a group takes over its parent's operators, and a request can be polled") {
    on_c_ranks([](tutti_comm* world, int rank) {
        int base = 10;
        tutti_op op = 0;
        tutti_op again = 0;
        ok(tutti_op_create(world, append_digits, &base, 0, &op));
        ok(tutti_op_create(world, append_digits, &base, 0, &again));
        tutti_comm* host = nullptr;
        tutti_comm* reversed = nullptr;
        ok(tutti_split_by_host(world, &host));
        ok(tutti_split(host, 0, -rank, &reversed));
        tutti_destroy(host);
        EXPECT(op == again && tutti_local_rank(reversed) == 2 - rank && tutti_local_size(reversed) == 3);

        ints data{rank + 1, 4, 5, rank};
        tutti_request* request = nullptr;
        int done = 0;
        if (rank != 0) ok(tutti_barrier(world, nullptr));
        ok(tutti_all_reduce(reversed, data.data(), data.data(), 2, TUTTI_OPAQUE(8), op, &request));
        if (rank == 0) {
            ok(tutti_wait_for(&request, 0, &done));
            EXPECT(done == 0 && request != nullptr);
            ok(tutti_barrier(world, nullptr));
        }
        while (done == 0) ok(tutti_wait_for(&request, 0.01, &done));
        EXPECT(request == nullptr && data == ints{321, 444, 555, 210});
        tutti_destroy(reversed);
    });
}

TEST_CASE("C: bad arguments are refused with a message, and the communicator goes on") {
    on_c_ranks([](tutti_comm* world, int /*rank*/) {
        const auto refused = [](tutti_status status, const char* words) {
            return failed_with(status, TUTTI_ERROR_USAGE, words);
        };
        ints data(3);
        int* const at = data.data();
        EXPECT(refused(tutti_barrier(nullptr, nullptr), "`comm` is NULL") && tutti_rank(nullptr) == -1);
        EXPECT(refused(tutti_all_reduce(world, nullptr, at, 1, TUTTI_INT32, TUTTI_SUM, nullptr), "is null"));
        EXPECT(refused(tutti_all_reduce(world, at, at, 1, 270, TUTTI_SUM, nullptr), "no datatype 270"));
        for (const tutti_op op : {-1, 0, 9, 256})
            EXPECT(refused(tutti_all_reduce(world, at, at, 1, TUTTI_INT32, op, nullptr), "has no operator"));
        EXPECT(refused(tutti_all_reduce(world, at, at, 1, TUTTI_INT32, TUTTI_AVG, nullptr), "does not apply"));
        EXPECT(refused(tutti_broadcast(world, at, 1, TUTTI_INT32, 3, nullptr), "the root is 3"));
        EXPECT(refused(tutti_all_gather(world, at, at, (SIZE_MAX / 3) + 1, TUTTI_BYTE, nullptr), "no buffer has"));
        EXPECT(refused(tutti_all_gather_v(world, at, at, nullptr, TUTTI_INT32, nullptr), "`counts` is NULL"));
        EXPECT(refused(tutti_set_timeout(world, std::nan("")), "above 0"));
        EXPECT(refused(tutti_split(world, 0, 0, nullptr), "is NULL"));
        ok(tutti_set_timeout(world, HUGE_VAL));
        ok(tutti_barrier(world, nullptr));
    });
}

TEST_CASE("C: an error has its kind and its ranks, and the survivors go on") {
    on_c_ranks([](tutti_comm* world, int rank) {
        tutti_comm* copy = nullptr;
        ok(tutti_split(world, 0, 0, &copy));
        ok(tutti_label(copy, rank == 1 ? "one" : "another"));
        EXPECT(failed_with(tutti_barrier(copy, nullptr), TUTTI_ERROR_MISMATCH, "labelled \"one\""));
        ok(tutti_barrier(world, nullptr));
        if (rank == 1) die();
        tutti_request* request = nullptr;
        tutti_status status = tutti_barrier(world, &request);
        if (status == TUTTI_OK) status = tutti_wait(&request);
        const int* ranks = nullptr;
        EXPECT(failed_with(status, TUTTI_ERROR_DIED, "rank 1") && request == nullptr);
        EXPECT(tutti_error_ranks(&ranks) == 1 && ranks[0] == 1);
        tutti_comm* survivors = nullptr;
        tutti_comm* same = nullptr;
        ok(tutti_shrink(world, &survivors));
        ok(tutti_grow(survivors, &same));
        ok(tutti_barrier(same, nullptr));
        EXPECT(tutti_size(same) == 2);
        for (tutti_comm* each : {copy, survivors, same}) tutti_destroy(each);
    });
}

TEST_CASE("C: threads start together or by an exchange of their own") {
    static std::array<char, 4096> texts;
    static std::barrier written(2);
    tutti_exchange_function* const exchange = [](const void* own, void* all, std::size_t bytes, void* rank) {
        std::memcpy(&texts.at(*static_cast<std::size_t*>(rank) * bytes), own, bytes);
        written.arrive_and_wait();
        std::memcpy(all, texts.data(), 2 * bytes);
        return 0;
    };
    std::array<tutti_comm*, 2> worlds{};
    on_ranks(threads(2), [&](communicator& native) {
        auto rank = static_cast<std::size_t>(native.rank());
        if (rank == 0) ok(tutti_init_threads(2, worlds.data()));
        native.barrier();
        tutti_comm* met = nullptr;
        ok(tutti_init_by_exchange(native.rank(), 2, exchange, &rank, &met));
        for (tutti_comm* each : {worlds[rank], met}) {
            double mean = native.rank();
            ok(tutti_all_reduce(each, &mean, &mean, 1, TUTTI_FLOAT64, TUTTI_AVG, nullptr));
            EXPECT(mean == 0.5);
        }
        native.barrier();
        if (rank == 0) ok(tutti_abort(met));
        EXPECT(tutti_barrier(met, nullptr) == TUTTI_ERROR_ABORTED);
        for (tutti_comm* each : {worlds[rank], met}) tutti_destroy(each);
    });
}
