// A double of the one function of libcuda.so.1 that tutti's host code asks. It goes by the byte that is pointed to.
#include <cstring>

extern "C" int cuPointerGetAttributes(unsigned count, const int* asked, void* const* answers,
                                      const void* pointer) {  // NOLINT(readability-identifier-naming)
    const char kind = *static_cast<const char*>(pointer);
    constexpr int not_initialised = 3;
    constexpr int invalid_value = 1;
    if (kind == 'u') return not_initialised;
    for (unsigned i = 0; i < count; ++i) {
        if (asked[i] != 2 && asked[i] != 8) return invalid_value;
        const unsigned type = kind == 'd' || kind == 'm' ? 2 : 0;
        const unsigned managed = kind == 'm' ? 1 : 0;
        std::memcpy(answers[i], asked[i] == 2 ? &type : &managed, sizeof type);
    }
    return 0;
}
