#include "bench/venue.hpp"

#include <vector>

namespace tutti::tools {
namespace {

class in_host_memory final : public venue {
public:
    in_host_memory(communicator& world, std::size_t room, bool shared) : world_(&world) {
        for (std::size_t i = 0; i < buffers_.size(); ++i) {
            if (shared) shared_[i] = world.allocate<std::byte>(room);
            if (!shared) ordinary_[i].resize(room);
            buffers_[i] = shared ? byte_span(shared_[i]) : byte_span(ordinary_[i]);
        }
    }

    std::array<byte_span, 2> buffers() override { return buffers_; }
    void fill(trial& attempt) override { attempt.fill(); }
    void finish() override {}
    std::uint64_t count_wrong(const trial& attempt) override { return attempt.count_wrong(); }

    void call(const trial& attempt) override {
        using kind = trial::kind;
        const trial::what& asked = attempt.asked();
        const byte_span in = attempt.in();
        const byte_span out = attempt.out();
        switch (asked.collective) {
            case kind::broadcast: return world_->broadcast(out, asked.root);
            case kind::all_gather: return world_->all_gather(in, out);
            case kind::gather: return world_->gather(in, out, asked.root);
            case kind::scatter: return world_->scatter(in, out, asked.root);
            case kind::all_to_all: return world_->all_to_all(in, out);
            case kind::barrier: return world_->barrier();
            case kind::send: return world_->send_recv(in, attempt.next(), out, attempt.previous());
            default: return asked.type->reduce(*world_, asked.collective, asked.op, in, out, asked.root);
        }
    }

private:
    communicator* world_;
    std::array<std::vector<std::byte>, 2> ordinary_;
    std::array<shared_buffer<std::byte>, 2> shared_;
    std::array<byte_span, 2> buffers_;
};

}  // namespace

std::unique_ptr<venue> host_venue(communicator& world, std::size_t room, bool shared) {
    return std::make_unique<in_host_memory>(world, room, shared);
}

}  // namespace tutti::tools
