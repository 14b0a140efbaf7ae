#include "count.hpp"

int count_ranks(tutti::communicator& world) { return world.all_reduce(1, tutti::sum); }
