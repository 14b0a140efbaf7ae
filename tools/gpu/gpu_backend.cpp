#include "gpu/gpu_backend.hpp"

#include <tutti/plan/planner.hpp>

namespace tutti::tools {

bool has_gpu() {
    try {
        return detail::device::count() > 0;
    } catch (const error&) {
        return false;
    }
}

gpu_backend::gpu_backend(communicator& world, std::size_t capacity, std::optional<int> device)
    : gpu_(detail::attach_one(world, device)), group_(detail::access::device_group_of(gpu_).get()) {
    constexpr std::size_t alignment = 256;  // as cudaMalloc's, for the second buffer too
    memory_.emplace(group_->gpu(), 2 * ((capacity / alignment) + 1) * alignment);
}

std::array<byte_span, 2> gpu_backend::buffers() {
    const byte_span both = memory_->twin();
    return {both.first(both.size() / 2), both.last(both.size() / 2)};
}

std::string gpu_backend::device_name() const {
    const detail::device& own = group_->gpu();
    std::array<char, 32> text{};
    own.check(own.cuda().bus_id(text.data(), text.size() - 1, own.ordinal()), "tell its address");
    const std::string_view address = text.data();
    const detail::group_shape& shape = group_->plans().shape();
    const detail::rank_locality& place = shape.locality_of(shape.rank);
    const std::string model = place.gpu == detail::no_part ? "" : shape.host(place.host).at(place.gpu).name;
    return detail::concat(own.ordinal(), " [", address.substr(0, address.find('.')), "] ",
                          model.substr(0, model.find(" at ")));
}

void gpu_backend::fill(bench_case& current) {
    current.fill();
    memory_->upload(current.out());
    memory_->upload(current.in());
    finish();
}

std::uint64_t gpu_backend::count_wrong(const bench_case& current) {
    memory_->download(current.out());
    finish();
    // NCCL's mean also rounds the reciprocal of the number of ranks, and each input's product with it.
    return current.count_wrong(gpu_.nccl_comm() != nullptr ? 1 : 0);
}

void gpu_backend::call(const bench_case& current) {
    using kind = bench_case::kind;
    if (current.asked().collective == kind::send) {
        nccl::together(gpu_, [&] {
            add({.kind = kind::send, .root = current.next()}, current.in(), current.in());
            add({.kind = kind::recv, .root = current.previous()}, current.out(), current.out());
        });
    } else if (current.copies_at_root()) {
        add(current.untyped_call(algorithm), current.in(), current.in());
        memory_->copy_on_device(current.out(), current.in());
    } else {
        add(current.untyped_call(algorithm), current.in(), current.out());
    }
}

void gpu_backend::call_by(const bench_case& current, const detail::method& how, std::size_t piece) {
    add(current.untyped_call(&how, piece), current.in(), current.out());
}

void gpu_backend::add(detail::call what, byte_span in, byte_span out) {
    what.in = memory_->on_device(in);
    what.out = memory_->on_device(out);
    group_->enqueue(what, memory_->stream(), {});
}

}  // namespace tutti::tools
