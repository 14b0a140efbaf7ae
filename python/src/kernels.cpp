#include "kernels.hpp"

#include "tutti/reduce/kernel_lookup.hpp"

namespace tutti::pytorch {

detail::reduce_kernel kernel_for(element type, operation op) {
    static const detail::instruction_set processor = detail::best_instruction_set();
    return detail::all_kernels::find(type, op, processor);
}

}  // namespace tutti::pytorch
