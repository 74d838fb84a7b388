// What this processor and its operating system can run.
#pragma once
#include <nanobind/nanobind.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace nerf {

inline nanobind::dict processor_features() {
    nanobind::dict features;
#ifdef __x86_64__
    struct Registers {
        unsigned a = 0, b = 0, c = 0, d = 0;
        Registers(unsigned leaf, unsigned part) { __get_cpuid_count(leaf, part, &a, &b, &c, &d); }
    };
    const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
    const Registers vendor(0, 0), basic(1, 0), extended(7, 0), newer(7, 1);
    unsigned saved_registers = 0, unused;
    if (basic.c & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved_registers), "=d"(unused) : "c"(0));
    const bool avx2 = has(saved_registers, 0x6) && has(basic.c, bit_AVX | bit_FMA | bit_F16C) &&
                      has(extended.b, bit_AVX2 | bit_BMI | bit_BMI2);
    const bool avx512 =
        avx2 && has(saved_registers, 0xE6) && has(extended.b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
    features["avx2"] = avx2;
    features["avx512"] = avx512;
    features["avx512bf16"] = avx512 && extended.a >= 1 && has(newer.a, 1u << 5);
    features["amd"] = vendor.b == signature_AMD_ebx;
#endif
    return features;
}

}  // namespace nerf
