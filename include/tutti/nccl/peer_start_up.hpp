// Shares the workspaces inside each island, and tests every ordered pair of GPUs there, before the first call that
// wants the kernel over peer memory. All ranks of the group take part, and come to the same verdict.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tutti/core/mix_bits.hpp"
#include "tutti/nccl/peer_launcher.hpp"
#include "tutti/nccl/staging.hpp"

namespace tutti::detail {

/// It must outlive the group's proxy and its kernels. The device must be current in each step.
class peer_start_up {
public:
    /// The ranks compare `first_call` in each exchange, so that one which makes another call gets the usual error.
    peer_start_up(device_state& group, staging& hosts, const signature& first_call)
        : group_(&group),
          hosts_(&hosts),
          first_call_(first_call),
          island_(peer_island_of(group.plans().shape(), group.rank())),
          reports_(static_cast<std::size_t>(group.size())) {}

    /// A step waits only for what earlier steps have begun, so one thread can take several ranks through them in turn.
    static constexpr auto steps() {
        return std::array{&peer_start_up::offer, &peer_start_up::map, &peer_start_up::begin_test,
                          &peer_start_up::end_test, &peer_start_up::conclude};
    }

private:
    struct report {
        peer_memory::address workspace;
        std::array<char, 256> problem{};
    };

    /// Every channel gets a part of each rank's block, and the last a tail.
    static constexpr std::size_t block_words = (peer_workspace::channel_count * 1024) - 3;
    static constexpr std::size_t block_bytes = block_words * sizeof(std::uint32_t);

    void offer() {
        attempt([&] {
            if (!group_->paths().stream_words) fail("its streams cannot signal the host");
            if (group_->paths().shares_context) fail("ranks of one process share its GPU");
            const peer_memory& memory =
                *(group_->resources().peers = std::make_unique<peer_memory>(gpu(), island_.size()));
            own().workspace = memory.share();
            stream_.emplace(gpu());
            on_device_.emplace(gpu(), test_bytes());
            on_host_.emplace(gpu(), test_bytes());
            std::memset(on_host_->get(), 0, test_bytes());
            copy_on(gpu(), stream_->get(), memory.own(), on_host_->get(), sizeof(peer_workspace));
            group_->await([&] { return is_idle(); });
        });
        exchange();
    }

    void map() {
        await_reports();
        attempt([&] {
            peer_memory& memory = *group_->resources().peers;
            peers_.signals = &group_->resources().counters().peers;
            for (const int rank : island_) {
                if (rank == group_->rank()) peers_.place = peers_.ranks;
                peers_.workspaces[peers_.ranks++] =
                    rank == group_->rank() ? memory.own() : memory.map(report_of(rank).workspace);
            }
        });
        exchange();
    }

    /// An all-gather, and then a sum of its result in two steps, which between them fill both slots of every pair.
    void begin_test() {
        await_reports();
        limit_.emplace(std::min<duration>(group_->timeout() / 2, std::chrono::seconds(30)));
        attempt([&] {
            const std::span words(on_host_->as<std::uint32_t>(), test_bytes() / sizeof(std::uint32_t));
            for (std::size_t at = peers_.place * block_words; at < (peers_.place + 1) * block_words; ++at)
                words[at] = word_at(at);
            copy_on(gpu(), stream_->get(), on_device_->get(), words.data(), test_bytes());
            peer_job job{{.gathers = true}};
            for (unsigned place = 0; place < peers_.ranks; ++place) {
                job.sends[place] = {on_device_->as<std::byte>() + (peers_.place * block_bytes), block_bytes};
                job.receives[place] = {on_device_->as<std::byte>() + (place * block_bytes), block_bytes};
            }
            const call sum{.type = element::uint32, .op = operation::sum};
            const peer_launcher launcher{&peers_, &sum, gpu().kernels().reducer(sum.type, sum.op), 1};
            launcher.launch(gpu(), job, stream_->get());
            std::ranges::copy(job.receives, job.sends);
            job.call.reduces = true;
            launcher.launch(gpu(), job, stream_->get());
            copy_on(gpu(), stream_->get(), words.data(), on_device_->get(), test_bytes());
        });
    }

    void end_test() {
        attempt([&] {
            group_->await([&] { return is_idle() || limit_->passed(); });
            if (!is_idle()) fail("its test got no answer from ", name_awaited(), " in time");
            for (std::size_t at = 0; at < block_words * peers_.ranks; ++at) {
                if (on_host_->as<std::uint32_t>()[at] != word_at(at) * peers_.ranks)
                    fail("its test had wrong data to or from rank ", island_[at / block_words]);
            }
        });
        exchange();
    }

    void conclude() {
        await_reports();
        const options& settings = group_->settings();
        const auto tell = [&](log_level level, const std::string& text) {
            if (group_->rank() == 0) log(settings.log, level, text);
        };
        if (!problem_) {
            group_->use_peer_memory(peers_);
            return tell(log_level::info, "the kernel over peer memory has passed its test");
        }
        stream_counters::advance(group_->resources().counters().peers.abort, 1);
        group_->plans().has_peer_memory = false;
        if (!settings.fallback) fail(*problem_, "\nTUTTI_FALLBACK=0 forbids another path.");
        tell(log_level::warn, *problem_ + "\nThe calls will go without it. TUTTI_FALLBACK=0 makes this an error.");
    }

    /// Does nothing once a problem is known, or on a rank that has no island.
    template <class Work>
    void attempt(Work work) {
        try {
            const beside_capture allowed(gpu().cuda());
            if (!problem_ && !island_.empty() && own().problem[0] == '\0') work();
        } catch (const error& failure) {
            group_->state().throw_if_failed();
            std::string(cause_of(failure)).copy(own().problem.data(), own().problem.size());
        }
    }

    void exchange() {
        const std::span<std::byte> all = std::as_writable_bytes(std::span(reports_));
        exchanged_ = hosts_->compare(first_call_, {.kind = call_kind::all_gather, .in = all, .out = all});
    }

    void await_reports() {
        group_->await(
            [&] { return stream_counters::has_reached(group_->resources().counters().ops_done, exchanged_); });
        group_->state().throw_if_failed();  // which moves that counter too
        for (int rank = 0; rank < group_->size() && !problem_; ++rank) {
            if (const std::string_view cause = text_of_field(report_of(rank).problem); !cause.empty())
                problem_ = concat("the kernel over peer memory cannot be used\n  rank ", rank, ": ", cause);
        }
    }

    [[nodiscard]] std::string name_awaited() const {
        const std::vector<int> ranks = ranks_marked(peers_.signals->awaited, 1, island_);
        return ranks.empty() ? "its own GPU" : name_ranks(ranks);
    }

    static std::uint32_t word_at(std::size_t index) { return static_cast<std::uint32_t>(mix_bits(index + 1)); }

    [[nodiscard]] const device& gpu() const { return group_->gpu(); }
    [[nodiscard]] std::size_t test_bytes() const { return island_.size() * block_bytes; }
    [[nodiscard]] bool is_idle() const { return gpu().finished(gpu().cuda().query_stream(stream_->get())); }
    report& report_of(int rank) { return reports_[static_cast<std::size_t>(rank)]; }
    report& own() { return report_of(group_->rank()); }

    device_state* group_;
    staging* hosts_;
    signature first_call_;
    std::vector<int> island_;
    std::vector<report> reports_;
    std::uint32_t exchanged_ = 0;
    std::optional<std::string> problem_;
    peer_call peers_;
    std::optional<running_deadline> limit_;
    std::optional<device_stream> stream_;
    std::optional<device_memory> on_device_;
    std::optional<pinned_memory> on_host_;
};

}  // namespace tutti::detail
