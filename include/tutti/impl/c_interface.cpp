// The functions of <tutti/tutti.h>: each makes the untyped call that its C++ twin does, and turns errors into codes.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tutti/tutti.h"
#include "tutti/tutti.hpp"

struct tutti_comm {
    struct own_operator {
        tutti_op_function* function;
        void* context;
        bool any_order;

        friend bool operator==(const own_operator&, const own_operator&) = default;
    };

    tutti::communicator world;
    std::vector<own_operator> operators{};
};

struct tutti_request {
    tutti::request call;
};

namespace {

using namespace tutti;
using namespace tutti::detail;
using kind = call_kind;

static_assert(TUTTI_FLOAT16 == static_cast<int>(element::float16) && TUTTI_FLOAT64_WITH_RANK + 1 == element_types);
static_assert(TUTTI_BIT_XOR == static_cast<int>(operation::bit_xor));
static_assert(TUTTI_ERROR_EXCLUDED == static_cast<int>(error_kind::excluded) + 1);

constexpr tutti_op first_own_operator = 256;

error& last_error() {
    thread_local error last("no call has failed");
    return last;
}

template <class Body>
tutti_status status_of(Body body) {
    try {
        body();
        return TUTTI_OK;
    } catch (const error& failure) {
        last_error() = failure;
    } catch (const std::bad_alloc&) {
        last_error() = error(error_kind::system, "out of memory");
    } catch (const std::exception& failure) {
        last_error() = error(failure.what());
    }
    return static_cast<tutti_status>(static_cast<int>(last_error().kind()) + 1);
}

template <class T>
T& required(T* pointer, const char* name) {
    if (pointer == nullptr) fail_usage("`", name, "` is NULL");
    return *pointer;
}

communicator& world_of(tutti_comm* comm) { return required(comm, "comm").world; }

/// `made` is left as it was if this fails.
template <class Make>
tutti_status make_comm(const tutti_comm* parent, tutti_comm** made, Make make) {
    return status_of([&] {
        tutti_comm*& result = required(made, "the pointer for the new communicator");
        auto comm = std::make_unique<tutti_comm>(tutti_comm{make()});
        if (parent != nullptr) comm->operators = parent->operators;
        result = comm.release();
    });
}

template <class Void>
any_span<Void> span_of(Void* data, std::size_t count, tutti_datatype type) {
    if (type < 0) return {data, count, static_cast<std::size_t>(-std::ptrdiff_t{type})};
    if (type > TUTTI_FLOAT64_WITH_RANK) fail_usage("there is no datatype ", type);
    return {data, count, static_cast<datatype>(type)};
}

/// The arguments of any call but `send_recv`, in the order in which the functions take them.
struct arguments {
    const void* in = nullptr;
    void* out = nullptr;
    std::size_t count = 0;
    tutti_datatype type = TUTTI_BYTE;
    tutti_op op = 0;
    int root = 0;
    bool counted = false;
    const std::size_t* in_counts = nullptr;
    const std::size_t* out_counts = in_counts;
};

/// Gives a call its buffers, its root and its counts.
void add_buffers(call& made, any_group& group, const arguments& given) {
    const auto size = static_cast<std::size_t>(group.position.size);
    const bool has_all = !has_root(made.kind) || given.root == group.position.rank;
    std::size_t one = given.count;
    std::size_t all_in = 0;
    std::size_t all_out = 0;
    if (given.counted && has_all) {
        add_arguments(made, group, given.root, std::span(&required(given.in_counts, "counts"), size),
                      std::span(&required(given.out_counts, "counts"), size));
        for (std::size_t rank = 0; rank < size; ++rank) {
            all_in += given.in_counts[rank];
            all_out += given.out_counts[rank];
        }
        if (!has_root(made.kind)) one = given.in_counts[group.position.rank];
    } else {
        add_arguments(made, group, given.root);
        if (has_all && __builtin_mul_overflow(one, has_blocks(made.kind) ? size : 1, &all_in)) all_in = SIZE_MAX;
        all_out = all_in;
    }
    const bool same = has_all && given.in == given.out;
    const bool one_in = made.kind == kind::all_gather || made.kind == kind::gather || !has_blocks(made.kind);
    const bool one_out =
        made.kind == kind::reduce_scatter || made.kind == kind::scatter || made.kind == kind::broadcast;
    made.in = span_of(given.in, one_in && !same ? one : all_in, given.type);
    made.out = span_of(given.out, one_out && !same ? one : all_out, given.type);
}

template <class Op>
void submit_with(any_group& group, call& made, Op op, tutti_request** request) {
    if (reduces(made.kind)) add_kernel<void>(made, op, group);
    if (request == nullptr) return submit<timing::blocking>(group, made, op);
    auto started = std::make_unique<tutti_request>();
    started->call = submit<timing::background>(group, made, op);
    *request = started.release();
}

tutti_status make_call(tutti_comm* comm, kind which, const arguments& given, tutti_request** request) {
    return status_of([&] {
        if (request != nullptr) *request = nullptr;
        any_group& group = *access::group_of(world_of(comm));
        const any_span typed = span_of(given.out, 0, given.type);
        call made{.kind = which, .type = typed.type(), .element_bytes = typed.element_bytes(), .may_be_on_gpu = true};
        add_buffers(made, group, given);
        if (!reduces(which) || (given.op >= TUTTI_SUM && given.op <= TUTTI_BIT_XOR))
            return submit_with(group, made, any_operator(static_cast<operation>(given.op)), request);
        const std::size_t index = static_cast<std::size_t>(given.op) - first_own_operator;
        if (index >= comm->operators.size()) fail_usage("this communicator has no operator ", given.op);
        const auto apply = [own = comm->operators[index], bytes = made.element_bytes](std::span<std::byte> into,
                                                                                      std::span<const std::byte> from) {
            own.function(into.data(), from.data(), into.size() / bytes, own.context);
        };
        made.op = operation::custom;
        submit_with(group, made, array_operator{apply, comm->operators[index].any_order}, request);
    });
}

}  // namespace

const char* tutti_error_message() { return last_error().what(); }

int tutti_error_ranks(const int** ranks) {
    if (ranks != nullptr) *ranks = last_error().ranks().data();
    return static_cast<int>(last_error().ranks().size());
}

tutti_status tutti_op_create(tutti_comm* comm, tutti_op_function* function, void* context, int any_order,
                             tutti_op* op) {
    return status_of([&] {
        auto& all = required(comm, "comm").operators;
        const tutti_comm::own_operator wanted{&required(function, "function"), context, any_order != 0};
        const auto found = std::find(all.begin(), all.end(), wanted);
        required(op, "op") = first_own_operator + static_cast<int>(found - all.begin());
        if (found == all.end()) all.push_back(wanted);
    });
}

tutti_status tutti_init(tutti_comm** world) {
    return make_comm(nullptr, world, [] { return init(); });
}
tutti_status tutti_join(tutti_comm** world) {
    return make_comm(nullptr, world, [] { return join(); });
}

tutti_status tutti_init_threads(int count, tutti_comm** worlds) {
    return status_of([&] {
        tutti_comm** next = &required(worlds, "worlds");
        for (communicator& each : init_threads(count)) *next++ = new tutti_comm{std::move(each)};
    });
}

tutti_status tutti_init_by_exchange(int rank, int size, tutti_exchange_function* exchange, void* context,
                                    tutti_comm** world) {
    const auto all_gather = [&](const std::string& own) {
        std::string all(own.size() * static_cast<std::size_t>(size), '\0');
        if (const int code = required(exchange, "exchange")(own.data(), all.data(), own.size(), context); code != 0)
            fail("the exchange function returned ", code);
        std::vector<std::string> each;
        for (std::size_t at = 0; at < all.size(); at += own.size()) each.push_back(all.substr(at, own.size()));
        return each;
    };
    return make_comm(nullptr, world, [&] { return init(rank, size, all_gather); });
}

void tutti_destroy(tutti_comm* comm) { delete comm; }

int tutti_rank(const tutti_comm* comm) { return comm != nullptr ? comm->world.rank() : -1; }
int tutti_size(const tutti_comm* comm) { return comm != nullptr ? comm->world.size() : -1; }
int tutti_local_rank(const tutti_comm* comm) { return comm != nullptr ? comm->world.local_rank() : -1; }
int tutti_local_size(const tutti_comm* comm) { return comm != nullptr ? comm->world.local_size() : -1; }

tutti_status tutti_set_timeout(tutti_comm* comm, double seconds) {
    return status_of(
        [&] { world_of(comm).set_timeout(seconds > 0 ? std::min(duration(seconds), forever) : duration()); });
}

tutti_status tutti_label(tutti_comm* comm, const char* name) {
    return status_of([&] { world_of(comm).label(&required(name, "name")); });
}

tutti_status tutti_abort(tutti_comm* comm) {
    return status_of([&] { world_of(comm).abort(); });
}

tutti_status tutti_split(tutti_comm* comm, int colour, int key, tutti_comm** part) {
    return make_comm(comm, part, [&] { return world_of(comm).split(colour, key); });
}

tutti_status tutti_split_by_host(tutti_comm* comm, tutti_comm** part) {
    return make_comm(comm, part, [&] { return world_of(comm).split(by_host); });
}

tutti_status tutti_shrink(tutti_comm* comm, tutti_comm** survivors) {
    return make_comm(comm, survivors, [&] { return world_of(comm).shrink(); });
}

tutti_status tutti_grow(tutti_comm* comm, tutti_comm** larger) {
    return make_comm(comm, larger, [&] { return world_of(comm).grow(); });
}

tutti_status tutti_barrier(tutti_comm* comm, tutti_request** request) {
    return make_call(comm, kind::barrier, {}, request);
}

tutti_status tutti_broadcast(tutti_comm* comm, void* data, size_t count, tutti_datatype type, int root,
                             tutti_request** request) {
    return make_call(comm, kind::broadcast, {data, data, count, type, 0, root}, request);
}

tutti_status tutti_all_reduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                              tutti_op op, tutti_request** request) {
    return make_call(comm, kind::all_reduce, {in, out, count, type, op}, request);
}

tutti_status tutti_reduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type, tutti_op op,
                          int root, tutti_request** request) {
    return make_call(comm, kind::reduce, {in, out, count, type, op, root}, request);
}

tutti_status tutti_scan(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type, tutti_op op,
                        tutti_request** request) {
    return make_call(comm, kind::scan, {in, out, count, type, op}, request);
}

tutti_status tutti_exclusive_scan(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                                  tutti_op op, tutti_request** request) {
    return make_call(comm, kind::exclusive_scan, {in, out, count, type, op}, request);
}

tutti_status tutti_reduce_scatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                                  tutti_op op, tutti_request** request) {
    return make_call(comm, kind::reduce_scatter, {in, out, count, type, op}, request);
}

tutti_status tutti_all_gather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                              tutti_request** request) {
    return make_call(comm, kind::all_gather, {in, out, count, type}, request);
}

tutti_status tutti_gather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type, int root,
                          tutti_request** request) {
    return make_call(comm, kind::gather, {in, out, count, type, 0, root}, request);
}

tutti_status tutti_scatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type, int root,
                           tutti_request** request) {
    return make_call(comm, kind::scatter, {in, out, count, type, 0, root}, request);
}

tutti_status tutti_all_to_all(tutti_comm* comm, const void* in, void* out, size_t count, tutti_datatype type,
                              tutti_request** request) {
    return make_call(comm, kind::all_to_all, {in, out, count, type}, request);
}

tutti_status tutti_reduce_scatter_v(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                    tutti_datatype type, tutti_op op, tutti_request** request) {
    return make_call(comm, kind::reduce_scatter, {in, out, 0, type, op, 0, true, counts}, request);
}

tutti_status tutti_all_gather_v(tutti_comm* comm, const void* in, void* out, const size_t* counts, tutti_datatype type,
                                tutti_request** request) {
    return make_call(comm, kind::all_gather, {in, out, 0, type, 0, 0, true, counts}, request);
}

tutti_status tutti_gather_v(tutti_comm* comm, const void* in, void* out, size_t count, const size_t* counts,
                            tutti_datatype type, int root, tutti_request** request) {
    return make_call(comm, kind::gather, {in, out, count, type, 0, root, true, counts}, request);
}

tutti_status tutti_scatter_v(tutti_comm* comm, const void* in, void* out, size_t count, const size_t* counts,
                             tutti_datatype type, int root, tutti_request** request) {
    return make_call(comm, kind::scatter, {in, out, count, type, 0, root, true, counts}, request);
}

tutti_status tutti_all_to_all_v(tutti_comm* comm, const void* in, void* out, const size_t* in_counts,
                                const size_t* out_counts, tutti_datatype type, tutti_request** request) {
    return make_call(comm, kind::all_to_all, {in, out, 0, type, 0, 0, true, in_counts, out_counts}, request);
}

tutti_status tutti_send(tutti_comm* comm, const void* data, size_t count, tutti_datatype type, int to,
                        tutti_request** request) {
    return make_call(comm, kind::send, {data, const_cast<void*>(data), count, type, 0, to}, request);
}

tutti_status tutti_recv(tutti_comm* comm, void* data, size_t count, tutti_datatype type, int from,
                        tutti_request** request) {
    return make_call(comm, kind::recv, {data, data, count, type, 0, from}, request);
}

tutti_status tutti_send_recv(tutti_comm* comm, const void* in, size_t in_count, int to, void* out, size_t out_count,
                             int from, tutti_datatype type, tutti_request** request) {
    return status_of([&] {
        if (request != nullptr) *request = nullptr;
        const any_span sent = span_of(in, in_count, type);
        const any_span received = span_of(out, out_count, type);
        if (request == nullptr) return world_of(comm).send_recv(sent, to, received, from);
        *request = new tutti_request{world_of(comm).async_send_recv(sent, to, received, from)};
    });
}

tutti_status tutti_wait(tutti_request** request) {
    int done = 0;
    return tutti_wait_for(request, forever.count(), &done);
}

tutti_status tutti_wait_for(tutti_request** request, double seconds, int* done) {
    return status_of([&] {
        required(done, "done") = 1;
        std::unique_ptr<tutti_request> owned(std::exchange(required(request, "request"), nullptr));
        if (!owned || owned->call.wait_for(duration(seconds > 0 ? seconds : 0))) return;
        *done = 0;
        *request = owned.release();
    });
}
