// Half precision in PTX, because NVRTC's wheel has no cuda_fp16.h. tests/ops/cuda/host.h has the host's version.
#pragma once
#include "common.h"

#ifdef __CUDACC__
struct Half {
    unsigned short bits;

    Half() = default;

    SHARED explicit Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }

    SHARED explicit operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

// One atomic for two neighbours, which start at a multiple of four bytes.
SHARED void atomic_add_pair(Half* pair, Half first, Half second) {
    const unsigned both = unsigned(first.bits) | unsigned(second.bits) << 16;
    asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(__cvta_generic_to_global(pair)), "r"(both) : "memory");
}
#endif

using AlignedHalf = Half;  // as `Aligned` of kernel.cuh
