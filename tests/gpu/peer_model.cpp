// The flag protocol's own source under Relacy, which tries orders of threads and every value that the C++ memory model
// lets a load see. A slot is one variable, on which Relacy reports a race. peer_protocol.sh builds and runs it.
#include <array>
#include <cstddef>
#include <cstdint>
#include <tutti/cuda/peer_channel.hpp>
#include <vector>

// Last, since it defines macros for `new` and the memory orders.
#include <relacy/relacy.hpp>

namespace {

using namespace tutti::detail;

constexpr std::size_t workspace_length = simt::pieces_of(peer_workspace::bytes_for(3), sizeof(peer_workspace));

/// Only for its addresses, and for the counter, which no other rank touches.
std::vector<peer_workspace> memory(3 * workspace_length);  // NOLINT(cert-err58-cpp): Relacy takes over `new` later

/// The last rank makes another call in the second of three launches, and the first then aborts them all, if `Differs`.
template <unsigned Ranks, std::uint32_t FirstExchange, bool Differs>
class protocol : public rl::test_suite<protocol<Ranks, FirstExchange, Differs>, Ranks> {
public:
    void before() {
        for (unsigned place = 0; place < Ranks; ++place) {
            workspace(place)->channels[0].exchanges = FirstExchange;
            for (rl::atomic<std::uint64_t>& flag : flags_[place]) flag.store(0, rl::mo_relaxed, $);
        }
        abort_.store(0, rl::mo_relaxed, $);
    }

    void thread(unsigned place) {
        peer_signals signals;
        peer_call call{{}, &signals, place, Ranks};
        for (unsigned other = 0; other < Ranks; ++other) call.workspaces[other] = workspace(other);
        for (unsigned launch = 1; launch <= 3; ++launch) {
            call.fingerprint = Differs && launch == 2 && place + 1 == Ranks ? 99 : launch;
            block own{this, &call};
            simt::peer_channel channel(own, call);
            for (unsigned step = 0; step < (launch == 1 ? 2 : 1); ++step) {
                for (unsigned to = 0; channel.is_open() && to < Ranks; ++to)
                    slot(channel.to(to))($) = (10 * call.fingerprint) + step;
                const bool has_come = channel.is_open() && channel.exchange();
                RL_ASSERT(has_come || Differs);
                if (!has_come) return;
                for (unsigned from = 0; from < Ranks; ++from)
                    RL_ASSERT(slot(channel.from(from))($) == (10 * call.fingerprint) + step);
            }
            channel.close();
        }
    }

private:
    /// It has only the lanes that the protocol uses.
    struct block {
        static constexpr unsigned polls = 1;
        static constexpr unsigned blocks = 1;

        protocol* model;
        const peer_call* call;
        simt::row<std::uint32_t, 2> words{};

        bool all(auto phase) {
            bool holds = phase(simt::block_threads - 1);
            for (unsigned thread = 0; thread < Ranks; ++thread) holds = phase(thread) && holds;
            return holds;
        }

        void each(auto phase) {
            all([&](unsigned thread) { return phase(thread), true; });
        }

        auto& shared() { return words; }
        static std::uint32_t take_ticket(std::uint32_t& /*word*/) { return 0; }

        void pause() {
            if (call->place == 0 && call->signals->differing[Ranks - 1] != 0) model->abort_.store(1, rl::mo_relaxed, $);
            rl::yield(1, $);
        }

        std::uint32_t load_relaxed(std::uint32_t& /*abort*/) { return model->abort_.load(rl::mo_relaxed, $); }
        static void store_relaxed(std::uint32_t& signal, std::uint32_t value) { signal = value; }

        // The relaxed ones are for the mutants.
        std::uint64_t load_acquire(std::uint64_t& word) { return model->flag(word).load(rl::mo_acquire, $); }
        std::uint64_t load_relaxed(std::uint64_t& word) { return model->flag(word).load(rl::mo_relaxed, $); }
        void store_release(std::uint64_t& word, std::uint64_t to) { model->flag(word).store(to, rl::mo_release, $); }
        void store_relaxed(std::uint64_t& word, std::uint64_t to) { model->flag(word).store(to, rl::mo_relaxed, $); }
    };

    static peer_workspace* workspace(std::size_t place) { return &memory[place * workspace_length]; }

    static std::size_t owner_of(const void* address) {
        const std::ptrdiff_t offset =
            static_cast<const std::byte*>(address) - reinterpret_cast<std::byte*>(memory.data());
        return static_cast<std::size_t>(offset) / sizeof(peer_workspace) / workspace_length;
    }

    rl::atomic<std::uint64_t>& flag(const std::uint64_t& word) {
        auto& flags = workspace(owner_of(&word))->channels[0].flags;
        const std::size_t half = &word >= flags[1] ? 1 : 0;
        return flags_[owner_of(&word)][(half * Ranks) + static_cast<std::size_t>(&word - flags[half])];
    }

    rl::var<unsigned>& slot(const std::byte* start) {
        const auto offset =
            static_cast<std::size_t>(start - reinterpret_cast<std::byte*>(workspace(owner_of(start)) + 1));
        const std::size_t half = offset % peer_workspace::bytes_for_a_sender / peer_workspace::slot_bytes;
        return slots_[owner_of(start)][(half * Ranks) + (offset / peer_workspace::bytes_for_a_sender)];
    }

    std::array<std::array<rl::atomic<std::uint64_t>, std::size_t{2} * Ranks>, Ranks> flags_;
    std::array<std::array<rl::var<unsigned>, std::size_t{2} * Ranks>, Ranks> slots_;
    rl::atomic<std::uint32_t> abort_;
};

template <class Model>
bool holds() {
    rl::test_params search;
    search.iteration_count = 30'000;
    search.execution_depth_limit = 20'000;
    return rl::simulate<Model>(search);
}

}  // namespace

int main() {
    return holds<protocol<2, 0, false>>() && holds<protocol<3, UINT32_MAX - 2, false>>() &&
                   holds<protocol<3, 0, true>>()
               ? 0
               : 1;
}
