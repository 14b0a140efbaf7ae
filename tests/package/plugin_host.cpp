// Prints the sums that it gets through the plug-in named on its command line, around a fork and a dlclose.
#include <dlfcn.h>
#include <sys/wait.h>

#include <cstdio>
#include <tutti/tutti.hpp>

namespace {

template <class Work>
int status_of_child(Work work) {
    const pid_t child = fork();
    if (child == 0) _exit(work());
    int status = -1;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

}  // namespace

int main(int /*argc*/, char** argv) {
    auto world = tutti::init();
    void* plugin = dlopen(argv[1], RTLD_NOW);
    const auto sum = reinterpret_cast<int (*)(tutti::communicator&, int)>(dlsym(plugin, "sum_in_plugin"));
    const int refused = status_of_child([&] {
        try {
            return sum(world, 50);
        } catch (const tutti::error&) {
            return 1;
        }
    });
    const int own = status_of_child([&] {
        clearenv();  // NOLINT(concurrency-mt-unsafe): a forked child has one thread
        auto alone = tutti::init();
        return sum(alone, 7);
    });
    const int before = sum(world, 1);
    dlclose(plugin);
    std::printf("refused %d, own %d, before %d, after %d\n", refused, own, before, world.all_reduce(2, tutti::sum));
}
