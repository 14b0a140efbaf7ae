// The kernel over peer memory on a thread for each block of each rank, for ThreadSanitizer, to which a missing release
// or a slot that is reused early is a race. peer_protocol.sh builds and runs it.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <thread>
#include <tutti/cuda/peer_kernel.hpp>
#include <tutti/cuda/rules.hpp>
#include <vector>

#include "gpu/cpu_block.hpp"

namespace {

using namespace tutti::detail;
using namespace std::chrono_literals;

void require(bool holds, const char* claim) {
    if (holds) return;
    std::printf("expected that %s\n", claim);
    static_cast<void>(std::fflush(stdout));
    std::_Exit(1);
}

/// What befalls the last rank, at one phase of each of its blocks in its second call.
enum class mishap : std::uint8_t { none, lags, dies, differs };

struct scene {
    unsigned ranks;
    bool in_two_steps;
    std::size_t count;
    unsigned resident = peer_workspace::channel_count;
    mishap befalls = mishap::none;
    int phase = 0;
    std::uint32_t first_exchange = 0;
};

class island {
public:
    explicit island(const scene& played) : scene_(played), ranks_(played.ranks) {
        for (rank& each : ranks_) {
            each.memory.resize(simt::pieces_of(peer_workspace::bytes_for(scene_.ranks), sizeof(peer_workspace)));
            for (peer_workspace::channel& channel : each.memory[0].channels) channel.exchanges = scene_.first_exchange;
        }
    }

    /// Returns whether the mishap came about, which it does not at a phase beyond the last.
    bool run() {
        std::vector<std::jthread> streams;
        for (unsigned place = 0; place < scene_.ranks; ++place)
            streams.emplace_back([this, place] { make_calls(place); });
        const auto survivors = ranks_.begin() + (scene_.befalls == mishap::dies ? scene_.ranks - 1 : scene_.ranks);
        const auto all_wait = [&] {
            return std::all_of(ranks_.begin(), survivors, [&](rank& each) { return waits(each); });
        };
        while (ended_ < scene_.ranks && !(has_befallen_ && is_fatal() && all_wait())) std::this_thread::sleep_for(1ms);
        for (rank& each : ranks_) test::gpu::cpu_block::store_relaxed(each.signals.abort, 1U);
        streams.clear();
        for (const rank& each : ranks_)
            require(each.good_calls == calls || (has_befallen_ && is_fatal()), "every call ends");
        return has_befallen_;
    }

private:
    static constexpr std::uint32_t calls = 4;

    struct rank {
        std::vector<peer_workspace> memory;
        peer_signals signals;
        std::uint32_t good_calls = 0;
    };

    struct death {};

    [[nodiscard]] bool is_fatal() const { return scene_.befalls >= mishap::dies; }

    /// For the rank that is at fault, or else for one that it holds up.
    bool waits(rank& one) const {
        auto& words = scene_.befalls == mishap::dies ? one.signals.awaited : one.signals.differing;
        const auto is_set = [](std::uint32_t& word) { return test::gpu::cpu_block::load_relaxed(word) != 0; };
        return std::any_of(words, words + scene_.ranks, is_set);
    }

    static std::uint32_t value_of(unsigned place, std::uint32_t call, std::size_t index) {
        return (place + 1) * (call + 1) * static_cast<std::uint32_t>(index + 1);
    }

    void make_calls(unsigned place) {
        rank& own = ranks_[place];
        std::vector<std::uint32_t> data(scene_.count);
        for (std::uint32_t call = 0; call < calls; ++call) {
            const mishap befalls = place + 1 == scene_.ranks && call == 1 ? scene_.befalls : mishap::none;
            for (std::size_t i = 0; i < data.size(); ++i) data[i] = value_of(place, call, i);
            if (befalls == mishap::differs) has_befallen_ = true;
            if (!launch(job_for(place, data, befalls == mishap::differs ? 99 : call + 1), befalls)) break;
            if (test::gpu::cpu_block::load_relaxed(own.signals.abort) != 0) break;
            require(scene_.befalls != mishap::differs || call == 0, "no rank ends a call that differs");
            for (std::size_t i = 0; i < data.size(); ++i)
                require(data[i] == value_of(0, call, i) * scene_.ranks * (scene_.ranks + 1) / 2, "the sum is right");
            ++own.good_calls;
        }
        ++ended_;
    }

    peer_job job_for(unsigned place, std::vector<std::uint32_t>& data, std::uint32_t fingerprint) {
        peer_job job{{{}, &ranks_[place].signals, place, scene_.ranks, fingerprint, true, scene_.in_two_steps}};
        for (unsigned other = 0; other < scene_.ranks; ++other) {
            job.call.workspaces[other] = ranks_[other].memory.data();
            const std::size_t first = scene_.in_two_steps ? data.size() * other / scene_.ranks : 0;
            const std::size_t end = scene_.in_two_steps ? data.size() * (other + 1) / scene_.ranks : data.size();
            job.sends[other] = {reinterpret_cast<std::byte*>(data.data() + first), 4 * (end - first)};
            if (scene_.in_two_steps || other == place) job.receives[other] = job.sends[other];
        }
        return job;
    }

    /// Each thread stands for a place on a multiprocessor, and runs one block after another. Returns false on a death.
    bool launch(const peer_job& job, mishap befalls) {
        const simt::over_peers<simt::wrapping<std::uint32_t, operation::sum>, simt::peer_parts> body{
            job.call, {job, 4}, {}};
        const unsigned blocks = simt::channels_for(body.data.passes);
        std::atomic<unsigned> started = 0;
        std::atomic<bool> is_dead = false;
        const auto run_block = [&] {
            test::gpu::cpu_block block{
                blocks, [&, phase = 0]() mutable {
                    if (phase++ != scene_.phase || befalls == mishap::none || befalls == mishap::differs) return;
                    has_befallen_.store(true, std::memory_order_relaxed);
                    if (befalls == mishap::dies) throw death{};
                    std::this_thread::sleep_for(5ms);
                }};
            body(block);
        };
        std::vector<std::jthread> resident;
        for (unsigned i = 0; i < std::min(scene_.resident, blocks); ++i) {
            resident.emplace_back([&] {
                try {
                    while (started.fetch_add(1, std::memory_order_relaxed) < blocks) run_block();
                } catch (const death&) {
                    is_dead = true;
                }
            });
        }
        resident.clear();
        return !is_dead;
    }

    scene scene_;
    std::deque<rank> ranks_;
    std::atomic<unsigned> ended_ = 0;
    std::atomic<bool> has_befallen_ = false;
};

}  // namespace

int main() {
    constexpr std::size_t several_passes = 150'001;  // in one step, on every channel
    for (const bool in_two_steps : {false, true}) {
        for (const mishap befalls : {mishap::lags, mishap::dies}) {
            int phase = 0;
            while (island({3, in_two_steps, 7001, 2, befalls, phase}).run() && phase < 24) ++phase;
            require(phase >= (in_two_steps ? 9 : 7), "the mishap has come at every phase");
        }
        island({3, in_two_steps, 7001, 2, mishap::differs}).run();
        for (const unsigned ranks : {2U, 3U, 4U, 8U}) {
            island({ranks, in_two_steps, 3}).run();
            island({ranks, in_two_steps, 40'003, (ranks % 3) + 1}).run();
        }
        island({2, in_two_steps, several_passes * (in_two_steps ? 2 : 1)}).run();
        island({3, in_two_steps, 7001, 2, mishap::lags, 3, UINT32_MAX - 2}).run();
    }
    std::puts("the kernel passes on threads");
}
