// Prints a digest of each kernel's results, and fails if two instruction sets differ. Built with any flags and for any
// processor, it must print the same. With an argument, inputs include subnormals, which -ffast-math may flush.
#include <cstdio>
#include <tutti/core/text.hpp>

#include "samples.hpp"

int main(int argc, char** /*argv*/) {
    using namespace tutti::detail;
    bool agree = true;
    test::for_each_kernel([&]<class T, operation Op>() {
        const auto reference = test::results_of<T>(builtin_kernel<T, Op>(instruction_set::portable), argc > 1);
        const std::string name = concat(name_of(element_of<T>()), " ", name_of(Op));
        for (const instruction_set set : test::instruction_sets_here()) {
            if (test::results_of<T>(builtin_kernel<T, Op>(set), argc > 1) == reference) continue;
            std::puts(concat(name, " differs in instruction set ", static_cast<int>(set)).c_str());
            agree = false;
        }
        std::puts(
            concat(name, " ", digest({reinterpret_cast<const char*>(reference.data()), reference.size()})).c_str());
    });
    return agree ? 0 : 1;
}
