// A shared library with hidden visibility, which makes calls on its host's communicator.
#include <tutti/tutti.hpp>
#include <vector>

extern "C" [[gnu::visibility("default")]] int sum_in_plugin(tutti::communicator& world, int own) {
    std::vector data{own};
    world.async_all_reduce(data, tutti::sum).wait();
    return data[0];
}
