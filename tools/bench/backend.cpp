#include "bench/backend.hpp"

#include <vector>

namespace tutti::tools {
namespace {

class host_backend final : public bench_backend {
public:
    host_backend(communicator& world, std::size_t capacity, bool shared) : world_(&world) {
        for (std::size_t i = 0; i < buffers_.size(); ++i) {
            if (shared) shared_[i] = world.allocate<std::byte>(capacity);
            if (!shared) ordinary_[i].resize(capacity);
            buffers_[i] = shared ? byte_span(shared_[i]) : byte_span(ordinary_[i]);
        }
    }

    std::array<byte_span, 2> buffers() override { return buffers_; }
    void fill(bench_case& current) override { current.fill(); }
    void finish() override {}
    std::uint64_t count_wrong(const bench_case& current) override { return current.count_wrong(); }

    void call(const bench_case& current) override {
        using kind = bench_case::kind;
        const bench_case::what& asked = current.asked();
        const byte_span in = current.in();
        const byte_span out = current.out();
        switch (asked.collective) {
            case kind::broadcast:
                world_->broadcast(current.copies_at_root() ? in : out, asked.root);
                if (current.copies_at_root()) std::ranges::copy(in, out.begin());
                return;
            case kind::all_gather: return world_->all_gather(in, out);
            case kind::gather: return world_->gather(in, out, asked.root);
            case kind::scatter: return world_->scatter(in, out, asked.root);
            case kind::all_to_all: return world_->all_to_all(in, out);
            case kind::barrier: return world_->barrier();
            case kind::send: return world_->send_recv(in, current.next(), out, current.previous());
            default: return run(current, current.untyped_call(nullptr));
        }
    }

    void call_by(const bench_case& current, const detail::method& how, std::size_t piece) override {
        run(current, current.untyped_call(&how, piece));
    }

    detail::planner& plans() override { return group().plans(); }

private:
    void run(const bench_case& current, detail::call what) {
        what.in = current.in();
        what.out = current.out();
        if (any_operator op(what.op); reduces(what.kind)) detail::add_kernel<void>(what, op, group());
        group().run(what);
    }

    [[nodiscard]] detail::any_group& group() const { return *detail::access::group_of(*world_); }

    communicator* world_;
    std::array<std::vector<std::byte>, 2> ordinary_;
    std::array<shared_buffer<std::byte>, 2> shared_;
    std::array<byte_span, 2> buffers_;
};

}  // namespace

std::unique_ptr<bench_backend> make_host_backend(communicator& world, std::size_t capacity, bool shared) {
    return std::make_unique<host_backend>(world, capacity, shared);
}

}  // namespace tutti::tools
