// The kernel over peer memory alone, with every rank as a stream of one GPU.
#include <cstdlib>
#include <deque>
#include <tutti/nccl/backoff.hpp>
#include <tutti/nccl/stream_counters.hpp>

#include "gpu/kernel_pairs.hpp"
#include "gpu/own_kernels.hpp"

namespace test::gpu {
namespace {

using detail::peer_job;
using detail::peer_workspace;

enum class peer_form : std::uint8_t { one_step, two_step, reduce_scatter, all_gather };

class ranks_on_one_gpu {
public:
    ranks_on_one_gpu(const gpu_fixture& fixture, unsigned ranks, std::uint32_t first_exchange = 0)
        : fixture_(&fixture), signals_(fixture.gpu(), ranks * sizeof(detail::peer_signals)) {
        peer_workspace cleared{};
        for (peer_workspace::channel& each : cleared.channels) each.exchanges = first_exchange;
        for (unsigned place = 0; place < ranks; ++place) {
            streams_.emplace_back(fixture.gpu());
            fixture.copy(workspaces_.emplace_back(fixture.gpu(), peer_workspace::bytes_for(ranks)).get(), &cleared,
                         sizeof cleared);
            std::construct_at(&signals_of(place));
        }
    }

    ranks_on_one_gpu(const ranks_on_one_gpu&) = delete;
    ranks_on_one_gpu& operator=(const ranks_on_one_gpu&) = delete;
    ~ranks_on_one_gpu() { abort(); }

    [[nodiscard]] unsigned size() const { return static_cast<unsigned>(streams_.size()); }
    [[nodiscard]] stream_handle stream(unsigned place) const { return streams_[place].get(); }
    [[nodiscard]] detail::peer_signals& signals_of(unsigned place) const {
        return signals_.as<detail::peer_signals>()[place];
    }

    /// On `count` elements at `in` and at `out`, of which the halves take a rank's part.
    [[nodiscard]] peer_job job_for(unsigned place, peer_form form, std::byte* in, std::byte* out, std::size_t count,
                                   std::size_t element_bytes) const {
        peer_job job{{{},
                      &signals_of(place),
                      place,
                      size(),
                      7,
                      form != peer_form::all_gather,
                      form == peer_form::two_step || form == peer_form::all_gather}};
        const auto part_of = [&](std::byte* data, unsigned owner) -> peer_job::part {
            if (form == peer_form::one_step) return {data, count * element_bytes};
            const std::size_t first = count * owner / size();
            return {data + (first * element_bytes), ((count * (owner + 1) / size()) - first) * element_bytes};
        };
        for (unsigned other = 0; other < size(); ++other) {
            job.call.workspaces[other] = workspaces_[other].as<peer_workspace>();
            job.sends[other] = part_of(in, job.call.reduces ? other : place);
            if (job.call.gathers || other == place) job.receives[other] = part_of(out, other);
        }
        return job;
    }

    void launch(detail::device_kernel kernel, const peer_job& job, detail::device_job reduction = {}) const {
        const detail::device::scope current(fixture_->gpu());
        reduction.over_peers = &job;
        fixture_->gpu().check(kernel(reduction, stream(job.call.place)), "start a call over peer memory");
    }

    [[nodiscard]] bool is_idle(unsigned place) const {
        const detail::device::scope current(fixture_->gpu());
        return fixture_->gpu().finished(fixture_->gpu().cuda().query_stream(stream(place)));
    }

    /// Freeing memory would wait for kernels that do not end, so they are aborted first.
    void await(const std::function<bool()>& holds) const {
        const detail::deadline limit(25s);
        for (const detail::backoff waited{}; !holds() && !limit.passed();) waited.pause();
        if (limit.passed()) abort();
        EXPECT(!limit.passed());
    }

    void finish() const {
        for (unsigned place = 0; place < size(); ++place) await([&] { return is_idle(place); });
    }

    void abort() const {
        for (unsigned place = 0; place < size(); ++place) detail::stream_counters::advance(signals_of(place).abort, 1);
    }

private:
    const gpu_fixture* fixture_;
    detail::pinned_memory signals_;
    std::deque<detail::device_stream> streams_;
    std::deque<detail::device_memory> workspaces_;
};

/// Streams that share one of the GPU's queues would wait for each other.
void with_ranks(unsigned count, std::uint32_t first_exchange,
                const std::function<void(const gpu_fixture&, const ranks_on_one_gpu&)>& body) {
    set_variables({{"CUDA_DEVICE_MAX_CONNECTIONS", "32"}});
    with_gpu([&](const gpu_fixture& fixture) { body(fixture, ranks_on_one_gpu(fixture, count, first_exchange)); });
}

/// Each rank's input and output lie in one arena, at their own distances from a multiple of 16, or in one place.
void compare_with_cpu(const gpu_fixture& fixture, const ranks_on_one_gpu& ranks, const kernel_pair& pair,
                      peer_form form, std::size_t count, std::mt19937_64& random) {
    const std::size_t bytes = count * pair.size;
    const std::size_t space = (bytes / 16 * 16) + 64;
    std::vector<std::byte> arena(std::size_t{2} * ranks.size() * space, std::byte{0x5a});
    const auto shift = [&] { return random() % 2 * (random() % 16 / pair.alignment * pair.alignment); };
    const bool any_bits = random() % 2 == 0;
    std::vector<std::array<std::size_t, 2>> starts;
    std::vector<const std::byte*> sources;
    for (std::size_t place = 0; place < ranks.size(); ++place) {
        const std::size_t in = (2 * place * space) + shift();
        starts.push_back({in, random() % 2 == 0 ? in : (((2 * place) + 1) * space) + shift()});
        for (std::size_t at = 0; at < bytes; at += pair.size) pair.fill(&arena[in + at], random, any_bits);
        sources.push_back(&arena[in]);
    }
    const std::vector<double> scales(ranks.size(), 0.125);
    std::vector<std::byte> result(bytes + 1);
    pair.on_cpu({result.data(), sources, bytes, scales.data(), 0.75, pair.function});

    const detail::device_memory memory = fixture.upload(arena);
    auto* const base = memory.as<std::byte>();
    std::vector<peer_job> jobs;
    for (unsigned place = 0; place < ranks.size(); ++place) {
        jobs.push_back(ranks.job_for(place, form, base + starts[place][0], base + starts[place][1], count, pair.size));
        ranks.launch(pair.on_gpu, jobs.back(), {.scales = scales, .divisor = 0.75, .function = pair.function});
    }
    ranks.finish();
    std::vector<std::byte> got = fixture.download(base, arena.size());

    std::vector<std::byte> wanted = arena;
    for (unsigned place = 0; place < ranks.size(); ++place) {
        for (unsigned from = 0; from < ranks.size(); ++from) {
            const peer_job::part part = jobs[place].receives[from];
            if (part.bytes == 0) continue;
            const auto start = static_cast<std::size_t>(part.data - base);
            const std::byte* source = form == peer_form::all_gather ? sources[from] : result.data();
            std::memcpy(&wanted[start], source + (start - starts[place][1]), part.bytes);
            for (std::size_t at = start; pair.is_nan != nullptr && at < start + part.bytes; at += pair.part) {
                if (pair.is_nan(&got[at]) && pair.is_nan(&wanted[at])) std::memcpy(&got[at], &wanted[at], pair.part);
            }
        }
    }
    if (got == wanted) return;
    throw std::logic_error(concat(pair.name, " of ", bytes, " bytes on ", ranks.size(), " ranks, in form ",
                                  static_cast<int>(form), ", differs from the CPU's at byte ",
                                  std::mismatch(got.begin(), got.end(), wanted.begin()).first - got.begin()));
}

constexpr std::array peer_forms{peer_form::one_step, peer_form::two_step, peer_form::reduce_scatter,
                                peer_form::all_gather};

/// A sum in place of so many words on each rank, all of which are its place + 1.
struct words_to_sum {
    static constexpr std::size_t count = 30'000;

    words_to_sum(const gpu_fixture& on, const ranks_on_one_gpu& among)
        : fixture(on), ranks(among), memory(on.gpu(), among.size() * count * 4) {
        for (unsigned place = 0; place < ranks.size(); ++place)
            fixture.copy(of(place), std::vector(count, place + 1).data(), count * 4);
    }

    [[nodiscard]] std::uint32_t* of(unsigned place) const { return memory.as<std::uint32_t>() + (place * count); }

    void launch(unsigned place, peer_form form, std::uint32_t fingerprint = 7) const {
        auto* const data = reinterpret_cast<std::byte*>(of(place));
        peer_job job = ranks.job_for(place, form, data, data, count, 4);
        job.call.fingerprint = fingerprint;
        ranks.launch(reducer_for(element::uint32, operation::sum), job);
    }

    [[nodiscard]] bool all_are(unsigned place, std::uint32_t value) const {
        return fixture.download(of(place), count) == std::vector(count, value);
    }

    const gpu_fixture& fixture;
    const ranks_on_one_gpu& ranks;
    detail::device_memory memory;
};

}  // namespace

TEST_CASE("the kernel over peer memory gives the CPU's bits for every type and operator", "[gpu][kernels][peer]") {
    with_ranks(GENERATE(2U, 3U, 4U, 8U), 0, [](const gpu_fixture& fixture, const ranks_on_one_gpu& ranks) {
        std::mt19937_64 random(ranks.size());
        const auto try_pair = [&](const kernel_pair& pair) {
            for (const peer_form form : {peer_form::one_step, peer_forms.at(1 + (random() % 3))})
                compare_with_cpu(fixture, ranks, pair, form, random() % (random() % 2 == 0 ? 10 : 9000 / pair.size),
                                 random);
        };
        for_each_pair(try_pair);
        salted function{0x1234};
        for (int round = 0; round < 4; ++round) {
            try_pair(pair_with<affine>(function, "affine maps", own_kernels().of_affine));
            try_pair(pair_with<triple>(function, "triples", own_kernels().of_triple));
        }
    });
}

TEST_CASE("the kernel over peer memory takes many passes, across a wrap of its counter", "[gpu][kernels][peer]") {
    with_ranks(GENERATE(2U, 4U, 8U), UINT32_MAX - 4, [](const gpu_fixture& fixture, const ranks_on_one_gpu& ranks) {
        std::mt19937_64 random(3);
        salted function{1};
        const std::size_t bytes = is_real() ? 9'000'000 : 600'000 / sanitizer_divisor;
        for (const peer_form form : peer_forms) {
            compare_with_cpu(fixture, ranks, builtin_pair<tutti::bfloat16, operation::avg>(), form, (bytes / 2) + 1,
                             random);
            compare_with_cpu(fixture, ranks, pair_with<triple>(function, "triples", own_kernels().of_triple), form,
                             bytes / 24, random);
        }
    });
}

TEST_CASE("a graph replays the kernel over peer memory between other launches of it", "[gpu][kernels][peer]") {
    with_ranks(GENERATE(2U, 4U, 8U), 0, [](const gpu_fixture& fixture, const ranks_on_one_gpu& ranks) {
        const words_to_sum data(fixture, ranks);
        std::vector<std::function<void(stream_handle)>> graphs;
        set_device(fixture.gpu().ordinal());
        for (unsigned place = 0; place < ranks.size(); ++place)
            graphs.push_back(capture(ranks.stream(place), [&] { data.launch(place, peer_form::one_step, 8); }));
        for (int round = 0; round < 3; ++round) {
            for (unsigned place = 0; place < ranks.size(); ++place) graphs[place](ranks.stream(place));
            for (unsigned place = 0; place < ranks.size(); ++place) data.launch(place, peer_form::two_step);
        }
        ranks.finish();
        const unsigned size = ranks.size();
        for (unsigned place = 0; place < size; ++place)
            EXPECT(data.all_are(place, size * (size + 1) / 2 * size * size * size * size * size));
    });
}

TEST_CASE("a kernel that cannot go on shows for whom it waits, uses no data, and ends when it is aborted",
          "[gpu][kernels][peer]") {
    const bool differs = GENERATE(false, true);
    const peer_form form = GENERATE(peer_form::one_step, peer_form::two_step);
    with_ranks(GENERATE(2U, 4U, 8U), 0, [&](const gpu_fixture& fixture, const ranks_on_one_gpu& ranks) {
        const words_to_sum data(fixture, ranks);
        const unsigned odd = ranks.size() - 1;
        for (unsigned place = 0; place < odd; ++place) data.launch(place, form);
        if (differs) data.launch(odd, form, 9);
        for (unsigned place = 0; place < odd; ++place) {
            detail::peer_signals& shown = ranks.signals_of(place);
            ranks.await(
                [&] { return detail::stream_counters::read((differs ? shown.differing : shown.awaited)[odd]) == 7; });
            EXPECT(!ranks.is_idle(place) && detail::stream_counters::read(shown.differing[0]) == 0);
        }
        ranks.abort();
        for (unsigned place = 0; place < ranks.size(); ++place) data.launch(place, form);
        ranks.finish();
        for (unsigned place = 0; place < ranks.size(); ++place) EXPECT(data.all_are(place, place + 1));
    });
}

}  // namespace test::gpu
