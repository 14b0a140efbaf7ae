// Type erasure: turns ranges, an operator and an algorithm into an untyped call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <vector>

#include "tutti/algorithm/method.hpp"
#include "tutti/api/request.hpp"
#include "tutti/api/runtime.hpp"
#include "tutti/core/buffer.hpp"
#include "tutti/reduce/kernel_lookup.hpp"

namespace tutti::detail {

/// Stands for the operator of a call that only moves data.
using no_operator = builtin_operator<operation::none>;

/// All that the types decide, but for the kernel.
template <call_kind Kind, class Algorithm, class T, class Op>
call typed_call() {
    static constexpr call known{
        .kind = Kind, .type = element_of<T>(), .op = operation_of<Op>, .element_bytes = sizeof(T)};
    const call* unseen = &known;
    asm("" : "+r"(unseen));  // else g++ clears the copy with `rep stos`, which is slow to start
    call made = *unseen;
    if constexpr (!std::is_same_v<Algorithm, automatic>) {
        constexpr method how = method_of<Algorithm>;
        static_assert(how.depth != 1 || how.outermost().form_for(Kind).exists,
                      "tutti: the algorithm needs a static function named after this collective, which takes "
                      "(schedule&, group, extent), and an int root if the collective has one");
        made.algorithm = &method_of<Algorithm>;
        if constexpr (how.has_own_algorithm()) made.prove = prove_schedule;
    }
    return made;
}

/// For `plan()`, which learns the collective only at run time.
template <class Algorithm, class T>
call sample_call() {
    call made{.type = element_of<T>(), .element_bytes = sizeof(T)};
    if constexpr (!std::is_same_v<Algorithm, automatic>) made.algorithm = &method_of<Algorithm>;
    return made;
}

/// Gives a call the type of its `any_span`s. One that is `{}` has none.
template <class In, class Out>
void add_type(call& made, const any_group& group, const any_span<In>& in, const any_span<Out>& out) {
    const bool has_in = in.element_bytes() != 0;
    made.type = has_in ? in.type() : out.type();
    made.element_bytes = std::max<std::size_t>(has_in ? in.element_bytes() : out.element_bytes(), 1);
    if (out.element_bytes() == 0 || (out.type() == made.type && out.element_bytes() == made.element_bytes)) return;
    throw refusal(group.position.rank, concat(name_of(made.kind), ": `in` and `out` must hold the same element type"));
}

/// Throws unless the call, whose type or operator was chosen at run time, can be made.
inline void require_kernel(const call& made, const any_group& group) {
    const auto refuse = [&](const auto&... cause) {
        throw refusal(group.position.rank, concat(name_of(made.kind), ": ", cause...));
    };
    if (made.kernel == nullptr) refuse(name_of(made.op), " does not apply to elements of type ", name_of(made.type));
    if (made.op == operation::avg && is_scan(made.kind)) refuse("a scan has no avg");
    if (made.element_bytes > largest_reduced_element) refuse("an element to reduce is at most 64 KiB");
}

/// `T` is void for an `any_span`, whose type the call has by now. `op` must outlive the call.
template <class T, class Op>
void add_kernel(call& made, Op& op, const any_group& group) {
    using value = std::conditional_t<std::is_void_v<T>, std::byte, T>;
    if constexpr (on_arrays<Op>) {
        static_assert(std::is_invocable_v<decltype(op.function)&, std::span<value>, std::span<const value>>,
                      "tutti: an array_operator has a function (std::span<T> into, std::span<const T> from)");
        made.kernel = portable::reduce_arrays<value, Op>;
        made.function = std::addressof(op);
        made.any_order = op.any_order;
        require_kernel(made, group);
    } else if constexpr (std::is_void_v<T>) {
        static_assert(std::is_convertible_v<Op, any_operator>,
                      "tutti: an any_span takes tutti::sum or its kin, an any_operator, or an array_operator");
        made.op = static_cast<operation>(any_operator(op));
        made.kernel = all_kernels::find(made.type, made.op, group.processor);
        require_kernel(made, group);
    } else if constexpr (std::is_same_v<Op, any_operator>) {
        made.op = static_cast<operation>(op);
        made.kernel = find_kernel<T>(made.op, group.processor);
        require_kernel(made, group);
    } else if constexpr (!check_operator<T, Op>()) {
        return;
    } else if constexpr (operation_of<Op> == operation::custom) {
        made.kernel = portable::reduce_with<T, Op>;
        made.function = static_cast<void*>(std::addressof(op));
    } else {
        made.kernel = builtin_kernel<T, operation_of<Op>>(group.processor);
    }
}

/// Gives a call its root and its label, and its counts if there are any: those of `in`, and those of `out`. Only the
/// root reads the counts of a gather or a scatter.
template <class... Counts>
void add_arguments(call& made, any_group& group, int root, const Counts&... counts) {
    made.root = root;
    if (!is_pair(made.kind)) made.label = group.next_label;
    if (sizeof...(Counts) == 0 || (has_root(made.kind) && root != group.position.rank)) return;
    [[maybe_unused]] const auto to_bytes = [&]<class Range>(const Range& given, std::vector<std::size_t>& bytes) {
        static_assert(std::ranges::input_range<const Range> && std::integral<std::ranges::range_value_t<Range>>,
                      "tutti: counts are a range of integers, one for each rank");
        const std::size_t most = SIZE_MAX / static_cast<std::size_t>(group.position.size) / made.element_bytes;
        bytes.clear();
        for (const auto count : given) {
            if (std::cmp_less(count, 0) || std::cmp_greater(count, most))
                throw refusal(group.position.rank,
                              concat(name_of(made.kind), ": the count for rank ", bytes.size(), " is ", count));
            bytes.push_back(static_cast<std::size_t>(count) * made.element_bytes);
        }
    };
    [[maybe_unused]] int side = 0;  // NOLINT(misc-const-correctness): counts up where there are counts
    (to_bytes(counts, side++ == 0 ? group.counts.input : group.counts.output), ...);
    made.counts = &group.counts;
}

enum class timing : bool { blocking, background };

/// `In` and `Out` are as deduced for forwarding references.
template <timing When, call_kind Kind, class Algorithm, class In, class Out, class Op, class... Counts>
call host_call(any_group& group, std::remove_reference_t<In>& in, std::remove_reference_t<Out>& out, Op& op, int root,
               const Counts&... counts) {
    check_ranges<In, Out>();
    if constexpr (When == timing::background) check_outlives_call<In>();
    call made = typed_call<Kind, Algorithm, element_t<In>, Op>();
    static_assert(!is_scan(Kind) || operation_of<Op> != operation::avg, "tutti: a scan has no avg");
    if constexpr (untyped<In> && untyped<Out>) add_type(made, group, in, out);
    if constexpr (reduces(Kind)) add_kernel<std::conditional_t<untyped<In>, void, element_t<In>>>(made, op, group);
    made.in = input_bytes(in);
    if constexpr (Kind != call_kind::send) made.out = output_bytes<Out>(out);
    made.may_be_on_gpu = true;
    add_arguments(made, group, root, counts...);
    return made;
}

/// In the background it takes over `op`, if the call points to that, and returns the request.
template <timing When, class Op>
auto submit(any_group& group, call& made, Op& op) {
    if constexpr (When == timing::blocking) {
        call_runtime(&any_group::run, group, made);
        if (made.label.digest != 0) group.next_label = {};
    } else {
        std::shared_ptr<Op> kept;
        if (made.function != nullptr)
            made.function = static_cast<void*>((kept = std::make_shared<Op>(std::move(op))).get());
        // What the user's operator throws is for the request to report, so that call does not begin here.
        completion_handlers with{.kept_alive = std::move(kept), .is_waited_for = made.function == nullptr};
        request started({call_runtime(&any_group::start, group, made, std::move(with))});
        if (made.label.digest != 0) group.next_label = {};
        return started;
    }
}

}  // namespace tutti::detail
