// Counts the infinities and NaNs that the averagers notice. The linker keeps one copy of each of the library's
// functions, so what holds here under -ffast-math also holds for a program with a single such file.
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <thread>
#include <tutti/training.hpp>
#include <vector>

int main() {
    using tutti::wire_format;
    int tried = 0;
    int noticed = 0;
    const auto try_all = [&](tutti::communicator& world) {
        for (const std::uint32_t bits : {0x7f800000U, 0x7fc00000U}) {
            std::vector<float> values;
            const auto spoil = [&] {
                values.assign(100, 1);
                if (world.rank() == 1) std::memcpy(&values[50], &bits, sizeof bits);
            };
            const auto count = [&](bool right) {
                if (world.rank() == 0) ++tried, noticed += right ? 1 : 0;
            };
            for (const tutti::gradient_options& options : std::array<tutti::gradient_options, 4>{
                     {{}, {.wire = wire_format::bfloat16}, {.wire = wire_format::float16}, {.sharded = true}}}) {
                spoil();
                tutti::gradient_averager averager(world, {values}, options);
                if (averager.begin_step(1)) averager.ready(0);
                count(!averager.finish_step({.max_norm = 1}).finite);
            }
            values.assign(100, 1);
            tutti::communicator doomed = world.split(0, 0);
            tutti::parameter_averager parameters(doomed, {values}, {.world = 1});
            spoil();
            try {
                parameters.step(1);
                count(false);
            } catch (const tutti::error& failure) {
                count(failure.ranks() == std::vector{1});
            }
        }
    };
    std::vector<tutti::communicator> ranks = tutti::init_threads(2);
    std::thread other([&] { try_all(ranks[1]); });
    try_all(ranks[0]);
    other.join();
    std::printf("%d of %d were noticed\n", noticed, tried);
}
