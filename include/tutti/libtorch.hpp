// Lets training.hpp's calls take libtorch's tensors and modules where they take a list. It needs libtorch's headers.
//
//     tutti::broadcast_state(world, model);
//     tutti::gradient_averager averager(world, model);
//     while (averager.begin_step(samples)) {
//         optimizer.zero_grad();
//         loss_of(model).backward();  // marks each gradient as it is stored
//         if (averager.finish_step().finite) optimizer.step();
//     }
#pragma once

#include "tutti/core/hide_macros.inc"

#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/variable.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_set>
#include <utility>
#include <vector>

#include "tutti/core/mix_bits.hpp"
#include "tutti/cuda/tensor_checks.hpp"
#include "tutti/training.hpp"

namespace tutti::detail::libtorch {

/// An undefined tensor keeps the place of one that takes no part.
using tensors = std::vector<at::Tensor>;

inline element type_of(const at::Tensor& tensor) {
    switch (tensor.scalar_type()) {
        case at::kHalf: return element::float16;
        case at::kBFloat16: return element::bfloat16;
        case at::kFloat: return element::float32;
        case at::kDouble: return element::float64;
        case at::kLong: return element::int64;
        default: return element::opaque;
    }
}

inline bool is_dense(const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.is_non_overlapping_and_dense();
}

/// Values travel in the order in which they lie, so two tensors can stand for each other only if this is the same.
inline std::uint32_t layout_of(const at::Tensor& tensor) {
    auto digest = static_cast<std::uint64_t>(tensor.scalar_type());
    for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) {
        if (tensor.size(axis) > 1)
            digest = mix_bits(digest + golden_step) ^ static_cast<std::uint64_t>(tensor.stride(axis));
    }
    return static_cast<std::uint32_t>(mix_bits(digest));
}

inline typed_span span_of(const at::Tensor& tensor, std::size_t index) {
    if (!tensor.defined()) return {};
    if (!is_dense(tensor))
        fail_usage("tensor ", index, " is sparse, or has gaps or repeats in memory\nMake it dense and contiguous.");
    if (!tensor.is_cpu() && !tensor.is_cuda())
        fail_usage("tensor ", index, " is on the device ", tensor.device().str(), ", and not on the CPU or CUDA");
    const element type = type_of(tensor);
    return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes() / size_of(type), type, layout_of(tensor)};
}

/// `torch::load` and `to` give a parameter new memory.
class parameter_source final : public tensor_source {
public:
    explicit parameter_source(tensors parameters) : parameters_(std::move(parameters)) {}

    typed_span find(std::size_t tensor, bool /*needed*/) override { return span_of(parameters_[tensor], tensor); }

private:
    tensors parameters_;
};

/// The gradients of parameters, which `zero_grad` drops and each backward pass makes anew.
class gradient_source final : public tensor_source {
public:
    gradient_source(const tensors& trained, const tensors& frozen) {
        for (std::size_t i = 0; i < trained.size(); ++i) entries_.push_back({trained[i], frozen[i]});
    }

    gradient_source(const gradient_source&) = delete;
    gradient_source& operator=(const gradient_source&) = delete;

    ~gradient_source() override {
        for (const entry& each : entries_) {
            const hook* own = each.parameter.defined() ? hook_of(each.parameter) : nullptr;
            if (own != nullptr && own->source == this) slot_of(each.parameter).reset();
        }
    }

    /// It takes over from an earlier averager, so that a new one can be assigned to that.
    void connect(const std::function<void(std::size_t)>& ready) override {
        ready_ = ready;
        for (std::size_t i = 0; i < entries_.size(); ++i) {
            const at::Tensor& parameter = entries_[i].parameter;
            if (!parameter.defined()) continue;
            if (slot_of(parameter) && hook_of(parameter) == nullptr)
                fail_usage("tensor ", i, " already has a hook that runs after its gradient is stored");
            slot_of(parameter) = std::make_unique<hook>(this, i);
        }
    }

    typed_span find(std::size_t tensor, bool needed) override {
        const at::Tensor& parameter = entries_[tensor].parameter;
        if (!parameter.defined() || (!needed && !parameter.grad().defined())) return {};
        return span_of(gradient_of(tensor), tensor);
    }

    void begin_finish() override {
        spans_.clear();
        for (std::size_t i = 0; i < entries_.size(); ++i) {
            if (entries_[i].frozen.defined() && entries_[i].frozen.requires_grad())
                fail_usage("tensor ", i,
                           " was frozen when the averager was made, and is not now\nMake a new averager.");
            require_untouched(i, 0);
            spans_.push_back(find(i, false));
        }
        // Autograd may hand two parameters views of one gradient.
        while (const auto both = first_overlap(spans_)) {
            at::Tensor& shared = entries_[both->second].parameter.mutable_grad();
            shared = shared.clone();
            spans_[both->second] = {};
        }
    }

    void end_step() override {
        for (entry& each : entries_) each.marked.reset();
    }

private:
    struct entry {
        at::Tensor parameter;
        at::Tensor frozen;
        at::Tensor marked{};      ///< the gradient, at its last mark in this step
        std::int64_t writes = 0;  ///< to it and to the parameter, by then
    };

    /// Unlike one from `register_hook`, it runs after the gradient is stored.
    struct hook final : torch::autograd::PostAccumulateGradHook {
        hook(gradient_source* owner, std::size_t index) : source(owner), tensor(index) {}

        void operator()(const at::Tensor& /*parameter*/) override { source->mark(tensor); }

        gradient_source* source;
        std::size_t tensor;
    };

    static std::unique_ptr<torch::autograd::PostAccumulateGradHook>& slot_of(const at::Tensor& parameter) {
        return torch::autograd::impl::post_acc_grad_hooks(parameter);
    }

    static const hook* hook_of(const at::Tensor& parameter) {
        return dynamic_cast<const hook*>(slot_of(parameter).get());
    }

    /// Made, or copied, so that it lies as its parameter does.
    const at::Tensor& gradient_of(std::size_t tensor) {
        const at::Tensor& parameter = entries_[tensor].parameter;
        at::Tensor& gradient = parameter.mutable_grad();
        if (gradient.defined() && gradient.layout() != at::kStrided)
            fail_usage("tensor ", tensor, " has a sparse gradient\nMake its layer without the option `sparse`.");
        if (gradient.defined() && is_dense(gradient) && layout_of(gradient) == layout_of(parameter)) return gradient;
        const at::Tensor made = parameter.new_empty_strided(parameter.sizes(), parameter.strides());
        gradient = gradient.defined() ? made.copy_(gradient) : made.zero_();
        return gradient;
    }

    void mark(std::size_t tensor) {
        if (!c10::GradMode::is_enabled()) require_untouched(tensor, 1);  // `create_graph` adds out of place
        const at::Tensor& gradient = gradient_of(tensor);
        ready_(tensor);
        // The gradients of concatenated parameters would else count each other's writes.
        torch::autograd::impl::set_version_counter(gradient, {static_cast<std::uint32_t>(gradient._version())});
        entry& own = entries_[tensor];
        own.marked = gradient;
        own.writes = gradient._version() + own.parameter._version();
    }

    void require_untouched(std::size_t tensor, std::int64_t own_writes) const {
        const entry& own = entries_[tensor];
        if (!own.marked.defined()) return;
        const std::int64_t writes = own.marked._version() + own.parameter._version();
        if (own.marked.is_same(own.parameter.grad()) && writes <= own.writes + own_writes) return;
        fail_usage("tensor ", tensor, " or its gradient was changed between backward and finish_step\n",
                   "Call zero_grad before a step's first backward pass, and clip and update after finish_step.");
    }

    std::vector<entry> entries_;
    std::function<void(std::size_t)> ready_;
    tensor_spans spans_;
};

/// Leaves the parameters that are trained in the list.
inline std::shared_ptr<tensor_source> gradients_of(tensors& listed) {
    tensors frozen(listed.size());
    bool trains = false;
    for (std::size_t i = 0; i < listed.size(); ++i) {
        if (!listed[i].defined()) continue;
        if (!listed[i].is_leaf()) fail_usage("tensor ", i, " is computed from others, and so gets no gradient");
        trains = trains || listed[i].requires_grad();
        if (!listed[i].requires_grad()) std::swap(listed[i], frozen[i]);
    }
    if (!trains) fail_usage("no tensor requires a gradient\nList the parameters themselves, and not their gradients.");
    return std::make_shared<gradient_source>(listed, frozen);
}

inline tensor_set list(tensors listed, tensor_use use) {
    std::unordered_set<const void*> seen;  // layers with tied weights list one tensor twice
    for (at::Tensor& each : listed) {
        if (!seen.insert(each.unsafeGetTensorImpl()).second) each.reset();
    }
    tensor_set made;
    if (use == tensor_use::gradients) made.source = gradients_of(listed);
    for (std::size_t i = 0; i < listed.size(); ++i) made.spans.push_back(span_of(listed[i], i));
    if (use != tensor_use::gradients) made.source = std::make_shared<parameter_source>(std::move(listed));
    return made;
}

template <class Module>
concept network = requires(const Module& model) {
    { model.parameters() } -> std::same_as<tensors>;
    { model.buffers() } -> std::same_as<tensors>;
};

}  // namespace tutti::detail::libtorch

namespace tutti::detail {

template <>
struct framework<libtorch::tensors> {
    static tensor_set list(const libtorch::tensors& tensors, tensor_use use) { return libtorch::list(tensors, use); }
};

/// Its parameters, and then the buffers that the call can take.
template <libtorch::network Module>
struct framework<Module> {
    static tensor_set list(const Module& model, tensor_use use) {
        libtorch::tensors all = model.parameters();
        if (use == tensor_use::gradients) return libtorch::list(std::move(all), use);
        for (const at::Tensor& buffer : model.buffers())
            all.push_back(use != tensor_use::parameters || buffer.is_floating_point() ? buffer : at::Tensor());
        return libtorch::list(std::move(all), use);
    }
};

/// Such as `torch::nn::Linear`, or a `shared_ptr` to a module.
template <class Holder>
    requires libtorch::network<std::remove_cvref_t<decltype(*std::declval<const Holder&>())>>
struct framework<Holder> {
    static tensor_set list(const Holder& model, tensor_use use) {
        return framework<std::remove_cvref_t<decltype(*model)>>::list(*model, use);
    }
};

}  // namespace tutti::detail

#include "tutti/core/restore_macros.inc"
