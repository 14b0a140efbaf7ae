// The instructions that the vector kernels need, for AVX2 and AVX-512 alike: the operands' width picks the register.
// Each is spelt in both assembler dialects, {AT&T|Intel}.

using floats = vector_t<float, width / 4>;
using doubles = vector_t<double, width / 8>;
using float16s = vector_t<std::uint16_t, width / 4>;

template <class Vector>
TUTTI_TARGET inline Vector pin(Vector value) {
    asm("" : "+v"(value));
    return value;
}

TUTTI_TARGET inline floats divide(floats value, floats divisor) {
    asm("vdivps {%1, %0, %0|%0, %0, %1}" : "+v"(value) : "v"(divisor));
    return value;
}

TUTTI_TARGET inline doubles divide(doubles value, doubles divisor) {
    asm("vdivpd {%1, %0, %0|%0, %0, %1}" : "+v"(value) : "v"(divisor));
    return value;
}

/// g++ makes four instructions of __builtin_convertvector here.
TUTTI_TARGET inline vector_t<std::uint32_t, width / 4> zero_extend(float16s narrow) {
    vector_t<std::uint32_t, width / 4> widened;
    asm("vpmovzxwd {%1, %0|%0, %1}" : "=v"(widened) : "v"(narrow));
    return widened;
}

/// And three here.
TUTTI_TARGET inline doubles widen_floats(vector_t<float, width / 8> narrow) {
    doubles widened;
    asm("vcvtps2pd {%1, %0|%0, %1}" : "=v"(widened) : "v"(narrow));
    return widened;
}

TUTTI_TARGET inline floats widen_float16(float16s narrow) {
    floats widened;
    asm("vcvtph2ps {%1, %0|%0, %1}" : "=v"(widened) : "v"(narrow));
    return widened;
}

/// The immediate 0 rounds to nearest even, whatever the processor's mode.
TUTTI_TARGET inline float16s narrow_float16(floats value) {
    float16s narrowed;
    asm("vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=v"(narrowed) : "v"(value));
    return narrowed;
}
