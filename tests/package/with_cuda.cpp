#include <cstdio>
#include <string_view>
#include <tutti/cuda.hpp>

// No machine has this GPU. One that has no driver must still start the program, and say so.
int main() {
    try {
        const tutti::gradient_bucket<tutti::bfloat16> bucket(1 << 20, {});
    } catch (const tutti::error& failure) {
        std::puts(failure.what());
        return std::string_view(failure.what()).starts_with("tutti: there is no GPU") ? 0 : 1;
    }
    return 1;
}
