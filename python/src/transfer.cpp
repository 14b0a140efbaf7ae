#include "transfer.hpp"

#include <complex>
#include <cstdint>

#include "tutti/engine/arguments.hpp"

namespace tutti::pytorch {
namespace {

template <class T, operation Op>
detail::reduce_kernel kernel_if(operation op) {
    static const detail::instruction_set processor = detail::best_instruction_set();
    if constexpr (detail::takes<T>(Op)) {
        if (op == Op) return detail::builtin_kernel<T, Op>(processor);
    }
    return nullptr;
}

template <class T>
detail::reduce_kernel kernel_of(operation op) {
    using enum operation;
    for (const auto find : {kernel_if<T, sum>, kernel_if<T, avg>, kernel_if<T, min>, kernel_if<T, max>,
                            kernel_if<T, prod>, kernel_if<T, bit_and>, kernel_if<T, bit_or>, kernel_if<T, bit_xor>}) {
        if (const detail::reduce_kernel found = find(op)) return found;
    }
    return nullptr;
}

template <class... Types>
detail::reduce_kernel kernel_among(element type, operation op) {
    detail::reduce_kernel found = nullptr;
    ((found = type == detail::element_of<Types>() ? kernel_of<Types>(op) : found), ...);
    return found;
}

detail::reduce_kernel kernel_for(element type, operation op) {
    return kernel_among<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
                        std::uint32_t, std::uint64_t, float16, bfloat16, float, double, std::complex<float>,
                        std::complex<double>>(type, op);
}

}  // namespace

bool can_reduce(element type, operation op) { return kernel_for(type, op) != nullptr; }

detail::call call_for(const transfer& wanted) {
    detail::call made = detail::call_of(wanted.kind, wanted.type, detail::size_of(wanted.type), wanted.op);
    if (detail::reduces(wanted.kind)) made.kernel = kernel_for(wanted.type, wanted.op);
    made.label = detail::call_label::of(wanted.label);
    return made;
}

void take_root_and_counts(const transfer& wanted, const detail::arguments& checker) {
    if (detail::has_root(wanted.kind) || detail::is_pair(wanted.kind)) checker.take_root(wanted.root);
    if (!wanted.in_counts.empty()) checker.take_counts(wanted.in_counts, wanted.out_counts);
}

}  // namespace tutti::pytorch
