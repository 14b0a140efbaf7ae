// Shared libraries that are used if they are there.
#pragma once

#include <dlfcn.h>

namespace tutti::detail {

// Before glibc 2.34 these are in libdl. A weak reference keeps "nothing to link" true there: without -ldl, no library
// is found.
[[gnu::weakref("dlopen")]] static void* weak_dlopen(const char* name, int flags);
[[gnu::weakref("dlsym"), maybe_unused]] static void* weak_dlsym(void* handle, const char* name);

/// It stays loaded for good: drivers leave threads and exit handlers behind, which would then point at nothing.
class library {
public:
    library() = default;

    explicit library(const char* name, int flags = RTLD_NOW | RTLD_LOCAL)
        : handle_(weak_dlopen != nullptr ? weak_dlopen(name, flags) : nullptr) {}

    explicit operator bool() const { return handle_ != nullptr; }

    /// Sets `function` to null if the library, or the name in it, is missing.
    template <class Function>
    void find(Function*& function, const char* name) const {
        function = reinterpret_cast<Function*>(handle_ != nullptr ? weak_dlsym(handle_, name) : nullptr);
    }

private:
    void* handle_ = nullptr;
};

}  // namespace tutti::detail
