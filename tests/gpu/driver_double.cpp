// A double of the one function of libcuda.so.1 that tutti's host code asks. It goes by the byte that is pointed to.
#include <cstring>

extern "C" int cuPointerGetAttributes(unsigned count, const int* asked, void** answers,
                                      const char* pointer) {  // NOLINT(readability-identifier-naming)
    constexpr int not_initialised = 3;
    constexpr int invalid_value = 1;
    if (*pointer == 'u') return not_initialised;
    for (unsigned i = 0; i < count; ++i) {
        if (asked[i] != 2 && asked[i] != 8) return invalid_value;
        const unsigned type = *pointer == 'd' || *pointer == 'm' ? 2 : 0;
        const unsigned managed = *pointer == 'm' ? 1 : 0;
        std::memcpy(answers[i], asked[i] == 2 ? &type : &managed, sizeof type);
    }
    return 0;
}
