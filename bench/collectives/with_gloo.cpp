#include "implementation.hpp"

#if defined(TUTTI_BENCH_GLOO)
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/hash_store.h>
#include <gloo/transport/tcp/device.h>
#include <sched.h>

#include <cstring>
#include <memory>
#endif

namespace bench {

#if defined(TUTTI_BENCH_GLOO)

namespace {

/// Gloo moves its data on a second thread, so it is far slower in a rank that is bound to one core.
class unbound {
public:
    unbound() {
        cpu_set_t all;
        std::memset(&all, 0xff, sizeof all);
        sched_getaffinity(0, sizeof before_, &before_);
        sched_setaffinity(0, sizeof all, &all);
    }

    unbound(const unbound&) = delete;
    unbound& operator=(const unbound&) = delete;
    ~unbound() { sched_setaffinity(0, sizeof before_, &before_); }

private:
    cpu_set_t before_{};
};

/// Every rank sets the same number of keys as Gloo connects, so each `set` can be an all-gather.
class gathered_store final : public gloo::rendezvous::HashStore {
public:
    explicit gathered_store(tutti::communicator& world) : world_(&world) {}

    void set(const std::string& key, const std::vector<char>& value) override {
        const std::vector<std::vector<char>> keys = from_every_rank(key);
        const std::vector<std::vector<char>> values = from_every_rank(value);
        for (std::size_t rank = 0; rank < keys.size(); ++rank)
            HashStore::set({keys[rank].begin(), keys[rank].end()}, values[rank]);
    }

private:
    std::vector<std::vector<char>> from_every_rank(std::span<const char> own) {
        std::vector<std::vector<char>> all(static_cast<std::size_t>(world_->size()), {own.begin(), own.end()});
        for (int rank = 0; std::vector<char> & each : all) {
            each.resize(world_->all_reduce(rank == world_->rank() ? own.size() : 0, tutti::sum));
            world_->broadcast(each, rank++);
        }
        return all;
    }

    tutti::communicator* world_;
};

call gloo_call(const std::shared_ptr<gloo::Context>& context, const task& work) {
    const auto with_both = [work](auto options) {
        options.setInput(work.in.data(), work.in.size());
        options.setOutput(work.out.data(), work.out.size());
        return options;
    };
    switch (work.kind) {
        case collective::all_reduce:
            return [context, work] {
                gloo::AllreduceOptions options(context);
                options.setOutput(work.out.data(), work.out.size());
                options.setReduceFunction(
                    static_cast<void (*)(void*, const void*, const void*, std::size_t)>(&gloo::sum<float>));
                gloo::allreduce(options);
            };
        case collective::broadcast:
            return [context, work] {
                gloo::BroadcastOptions options(context);
                options.setOutput(work.out.data(), work.out.size());
                options.setRoot(0);
                gloo::broadcast(options);
            };
        case collective::all_gather:
            return [context, with_both] {
                gloo::AllgatherOptions options = with_both(gloo::AllgatherOptions(context));
                gloo::allgather(options);
            };
        case collective::all_to_all:
            return [context, with_both] {
                gloo::AlltoallOptions options = with_both(gloo::AlltoallOptions(context));
                gloo::alltoall(options);
            };
        default:
            return [context] {
                gloo::BarrierOptions options(context);
                gloo::barrier(options);
            };
    }
}

}  // namespace

/// Across hosts Gloo must be told its interface.
std::vector<implementation> with_gloo(tutti::communicator& world) {
    gloo::transport::tcp::attr where;
    where.iface = tutti::detail::environment::of_this_process().get("GLOO_SOCKET_IFNAME");
    if (where.iface.empty() && world.local_size() == world.size()) where.iface = "lo";
    if (!world.all_reduce(!where.iface.empty(), tutti::min)) return {};
    const unbound for_its_thread;
    auto device = gloo::transport::tcp::CreateDevice(where);
    const auto context = std::make_shared<gloo::rendezvous::Context>(world.rank(), world.size());
    gathered_store store(world);
    context->connectFullMesh(store, device);
    return {{"Gloo",
             [context](const task& work) -> call {
                 return [free = std::make_shared<unbound>(), once = gloo_call(context, work)] { once(); };
             },
             collective::barrier}};
}

#else

std::vector<implementation> with_gloo(tutti::communicator& /*world*/) { return {}; }

#endif

}  // namespace bench
