// A program of its own, because it replaces operator new. Fails if a repeated call allocates.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <tutti/tutti.hpp>
#include <vector>

namespace {

thread_local std::size_t allocations = 0;

void* counted(void* memory) {
    ++allocations;
    if (memory == nullptr) std::abort();
    return memory;
}

std::size_t allocations_when_repeated(tutti::communicator& world) {
    std::vector<float> small(3);
    std::vector<float> large(900'000);
    auto shared = world.allocate<float>(large.size());
    std::vector<float> middle(1000);
    const std::vector counts{1, 2, 0};
    tutti::communicator other = world.split(0, 0);
    const auto calls = [&] {
        // Long enough for the others to fall asleep.
        if (world.rank() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
        world.all_reduce(small, tutti::sum);
        world.all_reduce(large, tutti::avg);
        world.all_reduce<tutti::ring>(shared, tutti::max);
        world.reduce<tutti::tree>(large, tutti::sum, 1);
        world.all_gather(small, small, counts);
        world.send_recv(large, (world.rank() + 1) % 3, large, (world.rank() + 2) % 3);
        // Its sender loses a buffer of its pool each time, and so comes to need its staging space in a later round.
        if (other.rank() == 0) other.send(middle, 1);
        if (other.rank() == 1) other.recv(middle, 0);
        world.barrier();
    };
    calls();
    const std::size_t before = allocations;
    std::size_t made = 0;
    // A call that waits for 100 ms asks the other ranks why, so a round that the machine held up says nothing.
    // Ranks may differ on which those are.
    for (int rounds = 0; world.all_reduce(rounds, tutti::min) < 20;) {
        const tutti::detail::deadline quick(std::chrono::milliseconds(100));
        const std::size_t at_start = allocations;
        calls();
        if (quick.passed()) continue;
        made += allocations - at_start;
        ++rounds;
    }
    return before == 0 ? ~std::size_t{0} : made;
}

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) { return counted(std::malloc(bytes + 1)); }
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
    const auto unit = static_cast<std::size_t>(alignment);
    return counted(std::aligned_alloc(unit, (bytes + unit) / unit * unit));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }

int main() {
    std::vector<tutti::communicator> worlds = tutti::init_threads(3);
    std::atomic<bool> clean = true;
    std::vector<std::thread> ranks;
    ranks.reserve(worlds.size());
    for (tutti::communicator& world : worlds) {
        ranks.emplace_back([&] {
            const std::size_t made = allocations_when_repeated(world);
            std::printf("rank %d allocated %zu times\n", world.rank(), made);
            if (made != 0) clean = false;
        });
    }
    for (std::thread& rank : ranks) rank.join();
    return clean ? 0 : 1;
}
