// Every public name, used as a program may use it. It is compiled and never run.
//
// A program that compiles with one release must compile with all later ones, so lines are added here, and never
// changed or removed. scripts/check-public-names sees that no name is missing.
#include <array>
#include <chrono>
#include <complex>
#include <concepts>
#include <cstdint>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tutti/compose.hpp>
#include <tutti/cuda.hpp>
#include <tutti/nccl.hpp>
#include <tutti/training.hpp>
#include <tutti/tutti.hpp>
#include <type_traits>
#include <utility>
#include <vector>

#if __has_include(<mpi.h>)
#include <tutti/mpi.hpp>
#endif

// NOLINTBEGIN(misc-use-internal-linkage, misc-const-correctness): nothing calls these, and constness is under test
namespace public_names {

using floats = std::vector<float>;
using counts = std::vector<int>;

/// Takes only that very type.
template <class Wanted>
void is(const std::same_as<Wanted> auto& /*value*/) {}

struct own_transport {
    [[nodiscard]] static int rank() { return 0; }
    [[nodiscard]] static int size() { return 1; }
    static bool try_send(tutti::route to, const tutti::envelope& /*label*/, std::span<const std::byte> /*data*/) {
        return to.way == tutti::lane::collective && to.peer == 0;
    }
    static bool try_receive(tutti::route from, std::span<std::byte> landing, tutti::arrival& found) {
        found = {.label = tutti::envelope{}, .data = landing};
        return from.way == tutti::lane::pair;
    }
    static void abandon() {}
};
static_assert(tutti::transport<own_transport> && std::is_trivially_copyable_v<tutti::envelope>);

struct own_algorithm {
    static void all_reduce(tutti::schedule& steps, tutti::group ranks, tutti::extent data) {
        const tutti::group again(ranks.members(), ranks.self());
        const tutti::extent half = data.part(0, 2);
        is<bool>(half.empty() || data.contains(half) || half == data.parts(0, 1, 2) || half.begin < half.end);
        steps.send(again.next(), half);
        steps.send(ranks.members(), half);
        steps.receive(ranks.previous(), half);
        steps.reduce_from(ranks[ranks.size() - 1], half);
        steps.reduce(ranks.members(), half);
        steps.next();
    }
};

template <class Algorithm>
struct built_on {
    static void all_reduce(tutti::schedule& steps, tutti::group ranks, tutti::extent data) {
        Algorithm::all_reduce(steps, ranks, data);
        Algorithm::reduce_scatter(steps, ranks, data);
        Algorithm::all_gather(steps, ranks, data);
        Algorithm::all_to_all(steps, ranks, data);
        Algorithm::reduce(steps, ranks, data, 0);
        Algorithm::broadcast(steps, ranks, data, 0);
        Algorithm::gather(steps, ranks, data, 0);
        Algorithm::scatter(steps, ranks, data, 0);
    }
};

/// tutti has a function of this name for itself, which would win if a public type led the compiler to it.
template <class T>
own_transport tend(const T& /*value*/) {
    return {};
}

template <class... Types>
void keep_to_themselves(Types&... values) {
    (is<own_transport>(tend(values)), ...);
}

void lookup(tutti::communicator& world, tutti::nccl::communicator& gpu, tutti::envelope label,
            tutti::hierarchical<tutti::ring, tutti::nccl::collective> levels) {
    auto both = tutti::compose(tutti::init(), tutti::basic_communicator(own_transport{}));
    auto op = tutti::sum;
    keep_to_themselves(world, gpu, both, op, label, levels);
}

void starts() {
    const tutti::options settings{.timeout = tutti::forever,
                                  .algorithm = "ring",
                                  .transport = tutti::transport_choice::automatic,
                                  .reproducible = true,
                                  .rendezvous = "",
                                  .topology = "",
                                  .tuning = "",
                                  .log = tutti::log_level::warn,
                                  .nccl = tutti::nccl_reach::all,
                                  .fallback = false,
                                  .port = 1,
                                  .secret = ""};
    is<tutti::duration>(settings.timeout);
    using enum tutti::error_kind;
    for (const auto kind :
         {other, usage, system, mismatch, died, left, silent, connection, timeout, deadlock, aborted, excluded})
        is<tutti::error_kind>(tutti::error(kind, "cause", {0}).kind());
    is<bool>(tutti::transport_choice::tcp != tutti::transport_choice::mpi);
    is<bool>(tutti::log_level::off != tutti::log_level::info);
    is<std::array<tutti::nccl_reach, 3>>(
        std::array{tutti::nccl_reach::host, tutti::nccl_reach::island, tutti::nccl_reach::off});
    const tutti::exchange_function exchange = [](const std::string& own) { return std::vector{own}; };
    is<tutti::communicator>(tutti::init());
    is<tutti::communicator>(tutti::init(settings));
    is<tutti::communicator>(tutti::init(0, 1, exchange));
    is<tutti::communicator>(tutti::init(0, 1, exchange, settings));
    is<std::vector<tutti::communicator>>(tutti::init_threads(2));
    is<std::vector<tutti::communicator>>(tutti::init_threads(2, settings));
    is<tutti::basic_communicator<own_transport>>(tutti::basic_communicator(own_transport{}, settings));
    is<int>(tutti::compose(tutti::init(), tutti::basic_communicator(own_transport{})).rank());
}

template <class Transport, class Memory>
void calls(tutti::basic_communicator<Transport, Memory>& world, floats& in, floats& out, const counts& each) {
    is<int>(world.rank() + world.size() + world.local_rank() + world.local_size());
    world.all_reduce(in, tutti::sum);
    world.all_reduce(in, out, tutti::sum);
    is<float>(world.all_reduce(1.0F, tutti::sum));
    world.reduce(in, tutti::sum, 0);
    world.reduce_scatter(in, out, tutti::sum);
    world.reduce_scatter(in, out, each, tutti::sum);
    world.broadcast(in, 0);
    world.all_gather(in, out);
    world.all_gather(in, out, {1, 2});
    world.gather(in, {}, 0);
    world.gather(in, out, each, 0);
    world.scatter({}, out, 0);
    world.scatter(in, out, each, 0);
    world.all_to_all(in, out);
    world.all_to_all(in, out, each, each);
    world.label("name").barrier();
    world.send(in, 0);
    world.recv(out, 0);
    world.send_recv(in, 0, out, 0);
    world.set_timeout(std::chrono::seconds(1));
    world.abort();
}

void calls_in_the_background(tutti::communicator& world, floats& in, floats& out, const counts& each) {
    tutti::request call;
    call = world.async_all_reduce(in, tutti::sum);
    call = world.async_all_reduce(in, out, tutti::sum);
    call = world.async_reduce(in, tutti::sum, 0);
    call = world.async_reduce_scatter(in, out, tutti::sum);
    call = world.async_reduce_scatter(in, out, each, tutti::sum);
    call = world.async_broadcast(in, 0);
    call = world.async_all_gather(in, out);
    call = world.async_all_gather(in, out, each);
    call = world.async_gather(in, out, 0);
    call = world.async_gather(in, out, each, 0);
    call = world.async_scatter(in, out, 0);
    call = world.async_scatter(in, out, each, 0);
    call = world.async_all_to_all(in, out);
    call = world.async_all_to_all(in, out, each, each);
    call = world.async_barrier();
    call = world.async_send(in, 0);
    call = world.async_recv(out, 0);
    call = world.async_send_recv(in, 0, out, 0);
    is<bool>(call.test() || call.wait_for(std::chrono::seconds(1)));
    call.wait();
    tutti::value_request<int> value = world.async_all_reduce(1, tutti::sum);
    is<bool>(value.test() || value.wait_for(tutti::forever));
    value = world.async_all_reduce(2, tutti::sum);
    is<int>(value.wait());
}

void operators_and_types(tutti::communicator& world) {
    is<int>(world.all_reduce(1, tutti::prod) + world.all_reduce(1, tutti::min) + world.all_reduce(1, tutti::max));
    is<bool>(world.all_reduce(true, tutti::bit_and) || world.all_reduce(true, tutti::bit_or));
    is<std::uint64_t>(world.all_reduce(std::uint64_t{1}, tutti::bit_xor));
    is<std::complex<double>>(world.all_reduce(std::complex<double>(), tutti::avg));
    is<int>(world.all_reduce(1, [](int a, int b) { return a - b; }));
    tutti::float16 narrow = 1.0F;
    tutti::bfloat16 wide = std::numeric_limits<tutti::bfloat16>::max();
    narrow += 1, narrow -= 1, wide *= 2, wide /= 2;
    is<float>(world.all_reduce(narrow, tutti::avg) + world.all_reduce(wide, tutti::avg));
}

void algorithms(tutti::communicator& world, floats& data) {
    world.all_reduce<tutti::automatic>(data, tutti::sum);
    world.all_reduce<tutti::hierarchical<tutti::ring, tutti::hierarchical<own_algorithm, tutti::tree>>>(data,
                                                                                                        tutti::sum);
    world.all_reduce<built_on<tutti::ring>>(data, tutti::sum);
    world.all_reduce<built_on<tutti::tree>>(data, tutti::sum);
    world.all_reduce<built_on<tutti::one_step>>(data, tutti::sum);
    world.all_reduce<built_on<tutti::two_step>>(data, tutti::sum);
    world.all_reduce<built_on<tutti::recursive_doubling>>(data, tutti::sum);
    world.all_reduce<built_on<tutti::recursive_halving>>(data, tutti::sum);
    const tutti::plan_report plan = world.plan<tutti::ring, double>(8, "reduce");
    is<std::string>(plan.algorithm + world.plan(plan.piece_bytes).text);
    is<tutti::duration>(plan.predicted);
}

void groups_buffers_and_errors(tutti::communicator& world, floats& data) {
    calls(world, data, data, {});
    for (const tutti::grouping by : {tutti::by_host, tutti::by_island, tutti::grouping::host, tutti::grouping::island})
        world = world.split(by).split(0, 0).shrink();
    tutti::shared_buffer<float> buffer;
    buffer = world.allocate<float>(1);
    is<std::span<float>>(std::span(buffer));
    is<bool>(buffer.empty() || buffer.data() + buffer.size() == buffer.end() || buffer[0] == *buffer.begin());
    is<std::span<const tutti::shared_buffer<float>::value_type>>(std::span(std::as_const(buffer)));
    is<float>(std::as_const(buffer)[0]);
    is<std::string>(std::string(tutti::error("cause").what()));
    static_assert(std::derived_from<tutti::error, std::runtime_error>);
    is<std::vector<int>>(tutti::error("cause", {0}).ranks());
}

void gpus(tutti::communicator& world, float* pointer, tutti::stream_handle stream, const counts& each) {
    tutti::nccl::communicator gpu = tutti::nccl::attach(world);
    gpu = tutti::nccl::attach(world, gpu.device());
    std::vector<tutti::nccl::communicator> several = tutti::nccl::attach(world, {0, 1});
    several = tutti::nccl::attach(world, each);
    const tutti::device_span out(pointer, 2);
    const tutti::device_span<const float> in = out.subspan(0, out.size());
    is<tutti::device_span<float>::element_type*>(tutti::device_span<float>().data());
    is<bool>(in.empty() || in.data() == nullptr || in.size_bytes() == 0);
    tutti::nccl::together(gpu, [&] { gpu.all_reduce<tutti::nccl::collective>(out, tutti::sum, stream); });
    tutti::nccl::together(several, [&] { gpu.label("name").all_reduce(in, out, tutti::sum, stream); });
    gpu.reduce(out, tutti::sum, 0, stream);
    gpu.reduce_scatter(in, out, tutti::sum, stream);
    gpu.reduce_scatter(in, out, each, tutti::sum, stream);
    gpu.broadcast(out, 0, stream);
    gpu.all_gather(in, out, stream);
    gpu.all_gather(in, out, each, stream);
    gpu.gather(in, {}, 0, stream);
    gpu.gather(in, out, each, 0, stream);
    gpu.scatter({}, out, 0, stream);
    gpu.scatter(in, out, each, 0, stream);
    gpu.all_to_all(in, out, stream);
    gpu.all_to_all(in, out, each, each, stream);
    gpu.send(in, 0, stream);
    gpu.recv(out, 0, stream);
    gpu.send_recv(in, 0, out, 0, stream);
    gpu.synchronize(stream);
    is<ncclComm*>(gpu.nccl_comm());
    is<std::string>(gpu.ways() + gpu.plan(8).text);
    gpu = gpu.split(0, 0).split(tutti::by_island).shrink();
    floats on_host;
    calls(gpu, on_host, on_host, each);
    calls_in_the_background(gpu, on_host, on_host, each);
}

void fused_kernels(tutti::nccl::communicator& gpu, tutti::device_span<float> tensor, tutti::stream_handle stream) {
    tutti::gradient_bucket<tutti::bfloat16> bucket(gpu.device(), {tensor});
    const tutti::gradient_bucket<float> listed(gpu.device(), std::vector{tensor});
    bucket.average(gpu, stream);
    bucket.template average<tutti::two_step>(gpu, stream);
    bucket.average(
        gpu, stream,
        tutti::bucket_options{.weight = 1, .total_weight = 2, .loss_scale = 1, .device_loss_scale = nullptr});
    bucket.pack(stream);
    bucket.pack(stream, 1);
    is<tutti::device_span<float>>(listed.data());
    bucket.unpack(stream);
    bucket.unpack(stream, 1, tensor.data());
    bucket.clip(1, stream);
    const tutti::gradient_summary* summary = bucket.summary();
    is<bool>(summary->finite && summary->norm < summary->squared_norm);
}

/// `stream` is one for tensors on a GPU, and else nothing.
template <class Communicator, class Tensor, class... Stream>
void training(Communicator& world, Tensor& tensor, Stream... stream) {
    const tutti::gradient_options settings{.wire = tutti::wire_format::float32,
                                           .only_between_hosts = true,
                                           .sharded = true,
                                           .summed = true,
                                           .when_out = tutti::out_of_data::keep_answering,
                                           .bucket_bytes = 1};
    is<bool>(tutti::wire_format::bfloat16 != tutti::wire_format::float16);
    std::vector<Tensor> tensors{tensor};
    tutti::gradient_averager gradients(world, {tensor}, stream...);
    gradients = tutti::gradient_averager(world, tensors, stream..., settings);
    gradients.accumulate(1);
    is<bool>(gradients.begin_step(1));
    gradients.ready(0);
    const tutti::step_options step{.max_norm = 1, .loss_scale = 1, .device_loss_scale = nullptr};
    const tutti::step_result result = gradients.finish_step(step);
    const tutti::queued_step queued = gradients.enqueue_finish(step);
    is<bool>(result.finite && result.norm == queued.summary->norm && result.samples == queued.samples);
    is<bool>(gradients.finish_step().unused == gradients.enqueue_finish().unused);
    const tutti::tensor_shard own = gradients.shard(0);
    is<std::size_t>(own.first + own.count);
    gradients.gather_parameters(tensors);

    const tutti::averaging_periods periods{
        .island = 1, .host = 2, .world = 4, .when_out = tutti::out_of_data::end_epoch};
    tutti::parameter_averager parameters(world, tensors, stream..., periods);
    is<bool>(parameters.step(1));
    parameters.finish_epoch();
    is<std::string>(tutti::parameter_averager(world, tensors, stream..., periods, parameters.save()).save());
    tutti::broadcast_state(world, tensors, stream...);
    tutti::broadcast_state(world, {tensor}, stream..., 1);
    tutti::check_replicas(world, tensors, stream...);
}
template void training(tutti::communicator&, floats&);
template void training(tutti::nccl::communicator&, tutti::device_span<float>&, tutti::stream_handle);

void samples() {
    const tutti::sample_shard shard(10, 0, 2, tutti::shuffling{.seed = 1, .epoch = 2});
    static_assert(std::forward_iterator<tutti::sample_shard::iterator>);
    for (const std::size_t sample : shard.batch(0, 4)) is<bool>(shard.empty() || sample == shard[shard.size() - 1]);
}

void across_networks() {
    tutti::communicator world =
        tutti::init({.interfaces = "eth0", .encrypt = tutti::encryption::on, .silence = tutti::forever});
    is<bool>(tutti::encryption::automatic == tutti::encryption::off);
    world = world.shrink(tutti::shrink_options{.trust_resets = true});
}

void growing() {
    tutti::communicator world = tutti::init({.elastic = true});
    world = world.grow();
    world = tutti::join();
    world = tutti::join(tutti::options{});
}

#if __has_include(<mpi.h>)
void over_mpi(floats& data) {
    tutti::mpi::communicator world = tutti::mpi::init();
    world = tutti::mpi::init(tutti::options{});
    world = tutti::mpi::wrap(MPI_COMM_WORLD);
    world = tutti::mpi::wrap(MPI_COMM_WORLD, tutti::options{}).split(0, 0);
    world.all_reduce<tutti::mpi::collective>(data, tutti::sum);
    is<int>(tutti::nccl::attach(world).device());
    tutti::mpi::collective algorithm;
    keep_to_themselves(world, algorithm);
}
#endif

void values_and_scans(tutti::communicator& world, tutti::nccl::communicator& gpu, floats& in, floats& out,
                      tutti::device_span<float> on_gpu) {
    float value = 0;
    world.broadcast(value, 0);
    world.all_gather(1.0F, out);
    world.reduce(value, tutti::sum, 0);
    world.reduce(in, out, tutti::sum, 0);
    world.async_reduce(in, {}, tutti::sum, 0).wait();
    gpu.reduce(on_gpu, on_gpu, tutti::sum, 0, nullptr);
    world.scan(value, tutti::sum);
    world.scan<tutti::ring>(in, out, tutti::sum);
    world.exclusive_scan(in, tutti::sum);
    world.exclusive_scan<tutti::tree>(1.0F, value, tutti::sum);
    is<tutti::request>(world.async_scan(in, tutti::sum));
    is<tutti::request>(world.async_scan(in, out, tutti::sum));
    is<tutti::request>(world.async_exclusive_scan(in, tutti::sum));
    is<tutti::request>(world.async_exclusive_scan(in, out, tutti::sum));
    const tutti::with_rank<float> least = world.all_reduce(tutti::with_rank{value, 0}, tutti::min);
    is<float>(least.value);
    is<int>(least.rank);
}

void chosen_at_run_time(tutti::communicator& world, const void* in, void* out) {
    using enum tutti::datatype;
    for (const tutti::datatype type : {opaque,
                                       boolean,
                                       int8,
                                       int16,
                                       int32,
                                       int64,
                                       int128,
                                       uint8,
                                       uint16,
                                       uint32,
                                       uint64,
                                       uint128,
                                       float16,
                                       bfloat16,
                                       float32,
                                       float64,
                                       complex64,
                                       complex128,
                                       int32_with_rank,
                                       int64_with_rank,
                                       uint32_with_rank,
                                       uint64_with_rank,
                                       float32_with_rank,
                                       float64_with_rank}) {
        const tutti::any_span<const void> source(in, 1, type);
        const tutti::any_operator op = tutti::sum;
        world.all_reduce(source, tutti::any_span(out, 1, source.type()), op);
        world.gather(tutti::any_span(in, 1, source.element_bytes()), {}, 0);
    }
    const auto fold = [](std::span<std::byte> /*into*/, std::span<const std::byte> /*from*/) {};
    world.all_reduce(tutti::any_span(out, 1, 16), tutti::array_operator{fold});
    world.all_reduce(tutti::any_span(out, 1, 16),
                     tutti::array_operator<decltype(fold)>{.function = fold, .any_order = true});
}

struct named_algorithm : tutti::ring {
    static constexpr std::string_view name = "named";
};

struct renamed_algorithm : tutti::ring {
    static inline const char* name = "";
};

struct fuller_transport : own_transport {
    static void set_waker(const tutti::waker& wake) { wake(); }
    [[nodiscard]] static int host(int rank) { return rank; }
    static fuller_transport split(std::span<const int> /*ranks*/, std::uint64_t /*id*/) { return {}; }
};

/// Members that have the names of tutti's optional ones, and mean something else.
void look_alikes(tutti::communicator& world) {
    struct point {
        float x;
        float* data() { return &x; }
    };
    struct with_host_names : own_transport {
        static std::string host(int /*rank*/) { return ""; }
    };
    is<point>(world.all_reduce<renamed_algorithm>(point{}, [](point a, point /*b*/) { return a; }));
    is<int>(tutti::basic_communicator(with_host_names{}).rank());
}

void own_parts(tutti::communicator& world) {
    const tutti::algorithm_time first = tutti::time_algorithms<named_algorithm, own_algorithm>(world, 8, "scan")[0];
    is<std::string>(first.algorithm);
    is<tutti::duration>(first.time);
    is<int>(world.split(tutti::by_numa).split(tutti::grouping::numa).rank());
    is<int>(tutti::basic_communicator(fuller_transport{}).split(tutti::by_host).rank());
}

}  // namespace public_names
// NOLINTEND(misc-use-internal-linkage, misc-const-correctness)
