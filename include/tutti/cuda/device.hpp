// One GPU, and owners of what CUDA hands out on it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "tutti/core/error.hpp"
#include "tutti/cuda/libraries.hpp"

namespace tutti::detail {

/// Cheap to copy. Making one makes the GPU's context, and no other.
class device {
public:
    /// Makes the device current, and then puts back the thread's context. Putting back its device number instead
    /// would make a context on GPU 0 in every rank.
    class scope {
    public:
        explicit scope(const device& gpu) : cuda_(&gpu.cuda()) {
            gpu.check(cuda_->current(&before_), "find the current context");
            if (before_ == gpu.context_) cuda_ = nullptr;
            if (cuda_ != nullptr) gpu.check(cuda_->make_current(gpu.context_), "make its context current");
        }

        scope(const scope&) = delete;
        scope& operator=(const scope&) = delete;

        ~scope() {
            if (cuda_ != nullptr) cuda_->make_current(before_);
        }

    private:
        const cuda_table* cuda_;
        context_handle before_ = nullptr;
    };

    /// Throws, with the reason, if there is none.
    static int count(const cuda_table& cuda = linked_gpu_libraries().cuda) {
        constexpr int stub_library = 34;
        constexpr int old_driver = 35;
        constexpr int no_device = 100;
        int found = 0;
        const int code = cuda.count_devices(&found);
        if (code == cuda_table::success && found > 0) return found;
        if (code == stub_library || code == old_driver) {
            fail("there is no GPU to use: NVIDIA's driver is missing, or too old for this build's CUDA (error ", code,
                 ")\nRun nvidia-smi to see. A container must be started with its GPUs.");
        }
        if (code == no_device || code == cuda_table::success)
            fail("there is no GPU to use: CUDA sees none\nCheck nvidia-smi and CUDA_VISIBLE_DEVICES.");
        fail("there is no GPU to use: CUDA says \"", cuda.explain(code), "\" (error ", code, ")");
    }

    explicit device(int ordinal, const gpu_libraries& libraries = linked_gpu_libraries())
        : libraries_(&libraries), ordinal_(ordinal) {
        if (const int visible = count(cuda()); ordinal < 0 || ordinal >= visible)
            fail_usage("there is no GPU ", ordinal, ": CUDA sees ", counted(visible, "GPU"), ", counted from 0");
        check(cuda().open_device(&context_, ordinal), "start");
    }

    [[nodiscard]] int ordinal() const { return ordinal_; }
    [[nodiscard]] const cuda_table& cuda() const { return libraries_->cuda; }
    [[nodiscard]] const kernel_table& kernels() const { return libraries_->kernels; }

    void check(int code, std::string_view action) const {
        if (code != cuda_table::success)
            fail("GPU ", ordinal_, " could not ", action, ": ", cuda().explain(code), " (CUDA error ", code, ")");
    }

    /// For the answer to a query.
    [[nodiscard]] bool finished(int code) const {
        if (code != cuda_table::not_ready) check(code, "finish its work");
        return code == cuda_table::success;
    }

    /// Empty if kernels on this GPU can use the memory; else what it is, as in "`in` is ...".
    [[nodiscard]] std::string why_unusable(const void* pointer) const {
        memory_place place;
        check(cuda().locate(pointer, &place), "tell where a pointer leads");
        if (place.is == memory_place::kind::pageable) return "host memory, and not on a GPU";
        if (place.is != memory_place::kind::device || place.device == ordinal_) return {};
        return concat("on GPU ", place.device, ", and not on GPU ", ordinal_);
    }

private:
    const gpu_libraries* libraries_;
    int ordinal_;
    context_handle context_ = nullptr;
};

/// The device must be current.
inline void copy_on(const device& gpu, stream_handle stream, void* to, const void* from, std::size_t bytes) {
    if (to != from && bytes > 0) gpu.check(gpu.cuda().copy(to, from, bytes, stream), "copy");
}

/// Lets this thread allocate and free while some stream is being captured.
class beside_capture {
public:
    explicit beside_capture(const cuda_table& cuda) : cuda_(&cuda) { cuda.exchange_capture_mode(&mode_); }
    beside_capture(const beside_capture&) = delete;
    beside_capture& operator=(const beside_capture&) = delete;
    ~beside_capture() { cuda_->exchange_capture_mode(&mode_); }

private:
    const cuda_table* cuda_;
    int mode_ = cuda_table::relaxed_capture;
};

/// `Make` and `End` are members of `cuda_table`. Neither needs the device to be current.
template <class Handle, auto Make, auto End>
class device_owned {
public:
    template <class... Arguments>
    explicit device_owned(const device& gpu, Arguments... given) : gpu_(gpu) {
        const device::scope current(gpu);
        const beside_capture allowed(gpu.cuda());
        gpu.check((gpu.cuda().*Make)(&handle_, given...), action_for(given...));
    }

    device_owned(device_owned&& other) noexcept : gpu_(other.gpu_), handle_(std::exchange(other.handle_, nullptr)) {}

    device_owned& operator=(device_owned other) noexcept {
        std::swap(gpu_, other.gpu_);
        std::swap(handle_, other.handle_);
        return *this;
    }

    ~device_owned() {
        if (handle_ == nullptr) return;
        try {
            const device::scope current(gpu_);
            const beside_capture allowed(gpu_.cuda());
            (gpu_.cuda().*End)(handle_);
        } catch (const error&) {  // NOLINT(bugprone-empty-catch): CUDA has shut down, and taken the handle with it
        }
    }

    [[nodiscard]] Handle get() const { return handle_; }

    template <class T>
    [[nodiscard]] T* as() const {
        return static_cast<T*>(handle_);
    }

private:
    static std::string action_for() { return "make a stream or an event"; }
    static std::string action_for(std::size_t bytes) { return concat("allocate ", bytes, " bytes"); }
    static std::string action_for(const ipc_handle* /*handle*/) { return "map another process's memory"; }

    device gpu_;
    Handle handle_ = nullptr;
};

using device_memory = device_owned<void*, &cuda_table::allocate, &cuda_table::release>;
using pinned_memory = device_owned<void*, &cuda_table::allocate_pinned, &cuda_table::release_pinned>;
using imported_memory = device_owned<void*, &cuda_table::import_memory, &cuda_table::close_import>;
using device_stream = device_owned<stream_handle, &cuda_table::make_stream, &cuda_table::destroy_stream>;
using device_event = device_owned<event_handle, &cuda_table::make_event, &cuda_table::destroy_event>;

}  // namespace tutti::detail
