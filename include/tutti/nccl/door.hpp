// Where templates stop for GPU memory: typed spans go in, and checked, planned calls go on to a stream.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tutti/cuda/own_operator.hpp"
#include "tutti/cuda/span.hpp"
#include "tutti/engine/arguments.hpp"
#include "tutti/nccl/dispatcher.hpp"
#include "tutti/os/fork.hpp"

namespace tutti::detail {

class device_door {
public:
    /// `next_label` is that of the host's half, and must outlive the door.
    device_door(std::unique_ptr<device_group> group, call_label& next_label)
        : owned_(new owned(std::move(group))), next_label_(&next_label) {}

    /// `counts` is nothing, or those of `in` and of `out`.
    template <call_kind Kind, class Algorithm, class In, class Out, class Op, class... Counts>
    void enter(device_span<In> in, device_span<Out> out, Op op, int root, stream_handle stream,
               const Counts&... counts) {
        static_assert(std::is_same_v<const In, const Out>, "tutti: `in` and `out` must hold the same element type");
        static_assert(Kind == call_kind::send || !std::is_const_v<Out>,
                      "tutti: this call writes to its data, which must not be const");
        device_call made{typed<Kind, Algorithm, In, Op>(), stream};
        if constexpr (reduces(Kind)) add_operator<std::remove_const_t<In>>(made, std::move(op));
        const arguments given = checker_for(made.what);
        if constexpr (has_root(Kind) || is_pair(Kind)) given.take_root(root);
        if constexpr (sizeof...(Counts) > 0) given.take_counts(counts...);
        take(std::move(made), bytes_in(in), bytes_in(out), std::is_same_v<Algorithm, nccl_collective>);
    }

    template <class In, class Out>
    void send_recv(device_span<In> in, int to, device_span<Out> out, int from, stream_handle stream) {
        call receive{{.kind = call_kind::recv}};
        static_cast<void>(checker_for(receive).same_or_apart(bytes_in(in), bytes_in(out)));
        together(std::array{this}, [&] {
            enter<call_kind::send, automatic>(in, in, no_operator{}, to, stream);
            enter<call_kind::recv, automatic>(out, out, no_operator{}, from, stream);
        });
    }

    /// Holds back the calls that `body` makes, and then launches them as one. If it throws, they are dropped.
    template <class Body>
    static void together(std::span<device_door* const> doors, Body body) {
        std::vector<std::pair<owned*, std::size_t>> marks;
        marks.reserve(doors.size());
        for (device_door* each : doors) marks.emplace_back(&each->parts(), each->parts().waiting.calls.size());
        for (const auto& [door, held_before] : marks) ++door->holders;
        try {
            body();
        } catch (...) {
            for (const auto& [door, held_before] : marks) --door->holders, door->waiting.calls.resize(held_before);
            throw;
        }
        std::vector<batch*> due;
        for (const auto& [door, held_before] : marks) {
            if (--door->holders == 0 && !door->waiting.calls.empty()) due.push_back(&door->waiting);
        }
        if (!due.empty()) marks.front().first->launch(due);
    }

    [[nodiscard]] arguments checker_for(call& made) const {
        return {group().rank(), group().size(), made, parts().counts};
    }

    /// `enter`, once the types are gone. All that can be refused is refused here, while nothing has changed.
    void take(device_call made, std::span<std::byte> in, std::span<std::byte> out, bool asks_for_nccl) {
        owned& self = parts();
        self.group->require_usable();
        const call_shape& shape = made.what.shape;
        const arguments given = checker_for(made.what);
        given.take_buffers(in, out);
        if (shape.counted) made.what.announces.counts_digest = self.counts.digest();
        made.capture = capture_of(made.stream);
        given.for_each_used(in, out, [&](const std::byte* data) {
            // Memory that a graph allocates is nowhere until the graph runs.
            const std::string objection = made.capture == 0 ? self.group->gpu().objection_to(data) : "";
            if (!objection.empty()) given.refuse("the data is ", objection);
        });
        if (made.capture != 0 &&
            (is_pair(shape.kind) ? self.group->nccl_rank(shape.root) < 0 : self.group->ways().stages())) {
            given.refuse("a call that is staged through host memory cannot be captured in a CUDA graph (",
                         self.group->ways().describe(), ")");
        }
        if (!self.waiting.calls.empty() && self.waiting.calls.front().capture != made.capture)
            given.refuse("calls that go out together must be in the same capture, or in none");

        if (reduces(shape.kind) && made.kernel == nullptr)
            made.kernel = self.group->gpu().kernels().reducer(made.what.type, made.what.op);
        if (!is_pair(shape.kind)) {
            try {
                made.plan = self.group->plans().plan_for(made.what, self.counts, asks_for_nccl);
            } catch (const error& flaw) {
                given.refuse("its algorithm cannot run on ", self.group->size(), " GPUs: ", cause_of(flaw));
            }
            if (next_label_->digest != 0) made.what.label = std::exchange(*next_label_, {});
        }
        self.waiting.calls.push_back(std::move(made));
        if (self.holders == 0) self.launch(std::array{&self.waiting});
    }

    void synchronize(stream_handle stream) {
        group().require_usable();
        if (parts().holders > 0) refuse("synchronize cannot be called inside `together`, which holds the calls back");
        if (capture_of(stream) != 0) refuse("synchronize cannot wait for a stream that is being captured");
        group().synchronize(stream);
    }

    template <call_kind Kind, class Algorithm, class T, class Op>
    static call typed() {
        static_assert(std::is_trivially_copyable_v<device_element_t<T>>, "tutti: elements must be trivially copyable");
        using scheduled = std::conditional_t<std::is_same_v<Algorithm, nccl_collective>, automatic, Algorithm>;
        return typed_call<Kind, scheduled, device_element_t<T>, Op>();
    }

    [[nodiscard]] device_group& group() const { return *parts().group; }

    /// The number of the capture that the stream is in, or 0.
    [[nodiscard]] std::uint64_t capture_of(stream_handle stream) const {
        const device& gpu = group().gpu();
        const device::scope current(gpu);
        std::uint64_t id = 0;
        gpu.check(gpu.cuda().capture_of(stream, &id), "use the stream");
        return id;
    }

private:
    struct owned {
        explicit owned(std::unique_ptr<device_group> made) : group(std::move(made)), waiting(*group) {}

        void launch(std::span<batch* const> due) {
            struct emptied {
                std::span<batch* const> batches;
                ~emptied() {
                    for (batch* each : batches) each->calls.clear();
                }
            } const afterwards{due};
            for (const batch* each : due) require_both_ends(*each);
            launches.launch(due);
        }

        std::unique_ptr<device_group> group;
        batch waiting;
        dispatcher launches;
        block_counts counts;
        int holders = 0;
        fork_guard process;
    };

    struct close {
        /// A forked child has neither the threads nor CUDA.
        [[gnu::cold]] void operator()(owned* all) const {
            if (!all->process.forked()) delete all;
        }
    };

    [[nodiscard]] owned& parts() const {
        if (!owned_) fail("this communicator has been moved from");
        owned_->process.require_same_process();
        return *owned_;
    }

    template <class T>
    static std::span<std::byte> bytes_in(device_span<T> data) {
        return {reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<T>*>(data.data())), data.size_bytes()};
    }

    template <class T, class Op>
    void add_operator([[maybe_unused]] device_call& made, [[maybe_unused]] Op op) const {
        constexpr bool own = operation_of<Op> == operation::custom;
        using launcher_type = std::conditional_t<own, kernel_launcher, int>;
        constexpr bool compiles_kernels = requires { sizeof(launcher_type); };
        static_assert(compiles_kernels,
                      "tutti: your own operator on GPU memory is a kernel, so nvcc must compile this file");
        static_assert(
            !own || (std::is_class_v<Op> && std::is_trivially_copyable_v<Op>),
            "tutti: your own operator on GPU memory is a trivially copyable object with a __device__ operator()");
        if constexpr (!check_operator<std::conditional_t<own, T, device_element_t<T>>, Op>() || !compiles_kernels) {
            return;
        } else if constexpr (own) {
            const device::scope current(group().gpu());
            group().gpu().check(load_own_operator<launcher_type, T, Op>(), "load the kernel for your operator");
            const auto kept = std::make_shared<Op>(std::move(op));
            made.kernel = launch_own_operator<launcher_type, T, Op>;
            made.what.function = kept.get();
            made.own_operator = kept;
        }
    }

    [[noreturn]] void refuse(std::string_view cause) const { throw refusal(group().rank(), cause); }

    static void require_both_ends(const batch& due) {
        for (const device_call& each : due.calls) {
            if (!due.is_with_self(each)) continue;
            const device_call* other = due.other_end(each);
            if (other != nullptr && other->what.type == each.what.type &&
                other->target().size() == each.target().size())
                continue;
            throw refusal(due.group().rank(),
                          "a message to the rank itself needs its send and its receive, of one type and count, "
                          "in one send_recv or `together`");
        }
    }

    std::unique_ptr<owned, close> owned_;
    call_label* next_label_;
};

}  // namespace tutti::detail
