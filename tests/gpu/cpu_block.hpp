// A block of a kernel that is written in phases, on one thread of the CPU, which takes the lanes of a phase in turn.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>
#include <tutti/cuda/primitives.hpp>

namespace test::gpu {

struct cpu_block {
    static constexpr unsigned polls = 2;

    unsigned blocks;
    std::function<void()> before_phase = [] {};
    double sum = 0;
    tutti::detail::simt::row<std::uint32_t, 2> words{};
    std::chrono::microseconds next_pause{20};

    template <class Phase>
    void each(Phase phase) {
        before_phase();
        for (unsigned thread = tutti::detail::simt::block_threads; thread-- > 0;) phase(thread);
    }

    template <class Phase>
    bool all(Phase phase) {
        bool holds = true;
        each([&](unsigned thread) { holds = phase(thread) && holds; });
        return holds;
    }

    auto& shared() { return words; }

    void pause() {
        std::this_thread::sleep_for(next_pause);
        next_pause = std::min(next_pause + (next_pause / 8), std::chrono::microseconds(2000));
    }

    [[nodiscard]] std::uint32_t take_ticket(std::uint32_t& word) const {
        const std::uint32_t ticket = std::atomic_ref(word).fetch_add(1, std::memory_order_relaxed);
        if (ticket + 1 == blocks) store_relaxed(word, 0U);
        return ticket;
    }

    template <class Word>
    static Word load_relaxed(Word& word) {
        return std::atomic_ref(word).load(std::memory_order_relaxed);
    }

    template <class Word>
    static void store_relaxed(Word& word, Word value) {
        std::atomic_ref(word).store(value, std::memory_order_relaxed);
    }

    static std::uint64_t load_acquire(std::uint64_t& word) {
        return std::atomic_ref(word).load(std::memory_order_acquire);
    }

    static void store_release(std::uint64_t& word, std::uint64_t value) {
        std::atomic_ref(word).store(value, std::memory_order_release);
    }
};

}  // namespace test::gpu
