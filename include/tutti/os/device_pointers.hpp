// Tells GPU memory from host memory in a program that may or may not use CUDA, without ever starting CUDA.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <link.h>

#include "tutti/os/library.hpp"

namespace tutti::detail {

class device_pointers {
public:
    /// Managed memory is not included, as the host can use it. A page that was seen lately costs one comparison.
    bool include(const void* pointer) {
        const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(pointer) >> 12;
        std::uintptr_t& known = host_pages_[(page ^ (page >> 6) ^ (page >> 12)) % host_pages_.size()];
        if (known == page) return false;
        if (driver_says_so(pointer)) return true;
        known = page;
        return false;
    }

private:
    /// Looking for a library takes system calls, so that is done again only once the process has loaded another.
    [[gnu::noinline]] bool driver_says_so(const void* pointer) {
        if (attributes_of_ == nullptr) {
            const unsigned long long before = libraries_loaded_;
            dl_iterate_phdr(count_libraries, &libraries_loaded_);
            if (libraries_loaded_ != before)
                library("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD).find(attributes_of_, "cuPointerGetAttributes");
            if (attributes_of_ == nullptr) return false;
        }
        constexpr int memory_type = 2;
        constexpr int is_managed = 8;
        constexpr unsigned device_type = 2;
        unsigned type = 0;
        unsigned managed = 0;
        const std::array<int, 2> asked{memory_type, is_managed};
        const std::array<void*, 2> answers{&type, &managed};
        return attributes_of_(2, asked.data(), answers.data(), pointer) == 0 && type == device_type && managed == 0;
    }

    static int count_libraries(dl_phdr_info* first, std::size_t /*size*/, void* count) {
        *static_cast<unsigned long long*>(count) = first->dlpi_adds;
        return 1;
    }

    std::array<std::uintptr_t, 64> host_pages_{};
    unsigned long long libraries_loaded_ = 0;
    int (*attributes_of_)(unsigned, const int*, void* const*, const void*) = nullptr;
};

}  // namespace tutti::detail
