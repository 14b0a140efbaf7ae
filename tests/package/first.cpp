// Two files that both include tutti, so that a definition that is not inline fails to link.
#include "count.hpp"

int main() {
    auto world = tutti::init();
    return count_ranks(world) == world.size() ? 0 : 1;
}
