// Prints a digest of each kernel's results, and fails if two instruction sets differ. Built with any flags and for any
// processor, it must print the same. With an argument, inputs include subnormals, which -ffast-math may flush.
#include <cstdio>
#include <functional>
#include <tutti/core/text.hpp>

#include "samples.hpp"

int main(int argc, char** /*argv*/) {
    using namespace tutti::detail;
    bool agree = true;
    const auto print = [&](const std::string& name,
                           const std::function<std::vector<std::byte>(instruction_set)>& results_in) {
        const std::vector<std::byte> reference = results_in(instruction_set::portable);
        for (const instruction_set set : test::instruction_sets_here()) {
            if (results_in(set) == reference) continue;
            std::puts(concat(name, " differs in instruction set ", static_cast<int>(set)).c_str());
            agree = false;
        }
        std::puts(
            concat(name, " ", digest({reinterpret_cast<const char*>(reference.data()), reference.size()})).c_str());
    };
    test::for_each_host_kernel([&]<class T, operation Op>() {
        print(concat(name_of(element_of<T>()), " ", name_of(Op)),
              [&](instruction_set set) { return test::results_of<T>(builtin_kernel<T, Op>(set), argc > 1); });
    });
    const auto print_packing = [&]<class Tensor, class Wire>(Tensor /*tag*/, Wire /*tag*/) {
        print(concat("packing ", name_of(element_of<Tensor>()), " as ", name_of(element_of<Wire>())),
              [&](instruction_set set) { return test::round_trips_of<Wire, Tensor>(set, argc > 1); });
    };
    print_packing(float{}, float{});
    print_packing(float{}, tutti::float16{});
    print_packing(float{}, tutti::bfloat16{});
    print_packing(tutti::float16{}, float{});
    print_packing(tutti::bfloat16{}, tutti::float16{});
    print_packing(double{}, double{});
    return agree ? 0 : 1;
}
