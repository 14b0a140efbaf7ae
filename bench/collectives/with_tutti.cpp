#include <memory>
#include <tutti/training.hpp>

#include "implementation.hpp"

namespace bench {
namespace {

template <class Algorithm, class T = float, class Op>
implementation all_reducer(tutti::communicator& world, const char* name, Op op) {
    return {name, [&world, op](const task& work) -> call {
                const std::span data(reinterpret_cast<T*>(work.out.data()), work.out.size_bytes() / sizeof(T));
                return [&world, data, op] { world.all_reduce<Algorithm>(data, op); };
            }};
}

implementation averager(tutti::communicator& world, const char* name, tutti::gradient_options settings) {
    return {name, [&world, settings](const task& work) -> call {
                const auto gradients =
                    std::make_shared<tutti::gradient_averager>(world, std::array{work.out}, settings);
                return [gradients] {
                    if (!gradients->begin_step(1)) return;
                    gradients->ready(0);
                    static_cast<void>(gradients->finish_step());
                };
            }};
}

#define CALL(name, ...) \
    either<Async>([=, &world] { world.name(__VA_ARGS__); }, [=, &world] { world.async_##name(__VA_ARGS__).wait(); })

template <bool Async>
call either(const call& blocking, const call& with_request) {
    return Async ? with_request : blocking;
}

template <bool Async, class Span, class Pairs, class Sum>
call tutti_call(tutti::communicator& world, collective kind, Span in, Span out, Pairs pairs, Sum sum) {
    const tutti::array_operator own{[](auto into, auto from) {
                                        add_arrays(reinterpret_cast<float*>(into.data()),
                                                   reinterpret_cast<const float*>(from.data()),
                                                   into.size_bytes() / sizeof(float));
                                    },
                                    true};
    const int next = (world.rank() + 1) % world.size();
    const int previous = (world.rank() + world.size() - 1) % world.size();
    switch (kind) {
        case collective::all_reduce: return CALL(all_reduce, out, sum);
        case collective::broadcast: return CALL(broadcast, out, 0);
        case collective::all_gather: return CALL(all_gather, in, out);
        case collective::all_to_all: return CALL(all_to_all, in, out);
        case collective::reduce_scatter: return CALL(reduce_scatter, in, out, sum);
        case collective::reduce: return CALL(reduce, in, out, sum, 0);
        case collective::gather: return CALL(gather, in, out, 0);
        case collective::scatter: return CALL(scatter, in, out, 0);
        case collective::scan: return CALL(scan, in, out, sum);
        case collective::exclusive_scan: return CALL(exclusive_scan, in, out, sum);
        case collective::send_recv: return CALL(send_recv, in, next, out, previous);
        case collective::min_with_rank: return CALL(all_reduce, pairs, tutti::min);
        case collective::array_operator: return CALL(all_reduce, out, own);
        default: return CALL(barrier);
    }
}

#undef CALL

template <bool Async>
implementation typed(tutti::communicator& world, const char* name) {
    return {name, [&world](const task& work) {
                const std::span pairs(reinterpret_cast<tutti::with_rank<float>*>(work.out.data()), work.out.size() / 2);
                return tutti_call<Async>(world, work.kind, work.in, work.out, pairs, tutti::sum);
            }};
}

}  // namespace

implementation with_tutti(tutti::communicator& world) { return typed<false>(world, "tutti"); }
implementation with_requests(tutti::communicator& world) { return typed<true>(world, "async"); }

implementation with_any_span(tutti::communicator& world) {
    return {"any_span", [&world](const task& work) {
                using tutti::any_span, tutti::datatype;
                return tutti_call<false>(world, work.kind, any_span(work.in.data(), work.in.size(), datatype::float32),
                                         any_span(work.out.data(), work.out.size(), datatype::float32),
                                         any_span(work.out.data(), work.out.size() / 2, datatype::float32_with_rank),
                                         tutti::any_operator(tutti::sum));
            }};
}

std::vector<implementation> with_each_algorithm(tutti::communicator& world) {
    using namespace tutti;
    return {all_reducer<one_step>(world, "one_step", sum),
            all_reducer<two_step>(world, "two_step", sum),
            all_reducer<ring>(world, "ring", sum),
            all_reducer<tree>(world, "tree", sum),
            all_reducer<recursive_doubling>(world, "recursive_doubling", sum),
            all_reducer<recursive_halving>(world, "recursive_halving", sum)};
}

std::vector<implementation> with_other_arithmetic(tutti::communicator& world) {
    using namespace tutti;
    return {all_reducer<automatic, bfloat16>(world, "bfloat16", sum),
            all_reducer<automatic, float16>(world, "float16", sum), all_reducer<automatic>(world, "avg", avg)};
}

std::vector<implementation> with_each_wire(tutti::communicator& world) {
    constexpr auto narrow = tutti::wire_format::bfloat16;
    return {averager(world, "gradients", {}), averager(world, "gradients_bfloat16", {.wire = narrow}),
            averager(world, "gradients_bfloat16_between_hosts", {.wire = narrow, .only_between_hosts = true})};
}

}  // namespace bench
