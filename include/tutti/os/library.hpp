// Shared libraries: those that are used if they are there, and the one that this code may be part of.
#pragma once

#include <dlfcn.h>
#include <link.h>

namespace tutti::detail {

// Before glibc 2.34 these are in libdl. A weak reference keeps "nothing to link" true there: without -ldl, no library
// is found.
[[gnu::weakref("dlopen")]] static void* weak_dlopen(const char* name, int flags);
[[gnu::weakref("dlsym"), maybe_unused]] static void* weak_dlsym(void* handle, const char* name);
[[gnu::weakref("dladdr1"), maybe_unused]] static int weak_dladdr1(const void* address, Dl_info* info, void** more,
                                                                  int flags);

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

/// A communicator keeps pointers to the code and the constants of each library that has made a call on it, and may run
/// a thread there. So `dlclose` must not unload such a library. Being hidden, this is set in each as it loads.
[[gnu::visibility("hidden")]] inline const bool stays_loaded = [] {
    Dl_info info{};
    void* map = nullptr;
    return weak_dladdr1 != nullptr && weak_dladdr1(&stays_loaded, &info, &map, RTLD_DL_LINKMAP) != 0 &&
           library(static_cast<link_map*>(map)->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}();

}  // namespace tutti::detail
