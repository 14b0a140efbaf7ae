#include <cstdio>
#include <tutti/tutti.hpp>
#include <vector>

int main() {
    auto world = tutti::init();
    std::vector<float> gradients(4, static_cast<float>(world.rank()));
    world.all_reduce(gradients, tutti::avg);
    std::printf("rank %d of %d: the mean is %g\n", world.rank(), world.size(), gradients[0]);
}
