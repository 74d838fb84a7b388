// The vector functions that only splats need. As in simd.h, each intrinsic has a portable form beside it.
#pragma once
#include <cstdint>

#include "simd.h"

namespace nerf::splats {

typedef float Quad __attribute__((vector_size(16)));

SHARED Floats all(float value) { return splat<Floats>(value); }

// A bit for each lane in which a > b.
SHARED unsigned lanes_above(Floats a, Floats b) {
#if defined(NERFCLI_512)
    return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
#else
    return sign_bits(Words(a > b));
#endif
}

// A bit for each of 64 values that is not 0.
SHARED uint64_t nonzero(const uint16_t* values) {
    uint64_t bits = 0;
#if defined(NERFCLI_512)
    for (int at = 0; at < 64; at += 32)
        bits |= uint64_t(_mm512_test_epi16_mask(load<__m512i>(values + at), load<__m512i>(values + at))) << at;
#elif defined(__SSE2__)
    for (int at = 0; at < 64; at += 16) {
        const __m128i bytes = _mm_packs_epi16(load<__m128i>(values + at), load<__m128i>(values + at + 8));
        bits |= uint64_t(0xFFFF ^ _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, __m128i{}))) << at;
    }
#else
    for (int at = 0; at < 64; ++at) bits |= uint64_t(values[at] != 0) << at;
#endif
    return bits;
}

// The lesser of `value` and `cap` where a > a_floor and b > b_floor, and 0 elsewhere.
SHARED Floats capped_where_above(Floats value, float cap, Floats a, float a_floor, Floats b, float b_floor) {
#if defined(NERFCLI_512)
    const __mmask16 both = _mm512_mask_cmp_ps_mask(lanes_above(b, all(b_floor)), a, all(a_floor), _CMP_GT_OQ);
    return _mm512_maskz_min_ps(both, value, all(cap));
#else
    return Floats(Ints(least(value, all(cap))) & (a > a_floor) & (b > b_floor));
#endif
}

SHARED Floats sqrt(Floats x) {
#if defined(NERFCLI_512)
    return _mm512_maskz_sqrt_ps(0xFFFF, x);
#elif defined(NERFCLI_256)
    return _mm256_sqrt_ps(x);
#else
    UNROLL
    for (int lane = 0; lane < LANES; ++lane) x[lane] = sqrtf(x[lane]);
    return x;
#endif
}

// To eleven bits or more.
SHARED Floats rough_inverse_sqrt(Floats x) {
#if defined(NERFCLI_512)
    return _mm512_maskz_rsqrt14_ps(0xFFFF, x);
#elif defined(NERFCLI_256)
    return _mm256_rsqrt_ps(x);
#else
    return 1.f / sqrt(x);
#endif
}

// Halving a float's bits overestimates its square root, by 6% at most.
SHARED Floats sqrt_or_more(Floats x) { return Floats((Words(x) >> 1) + 0x1FC00000u); }

// 2^x to one part in 10,000, for x from -126 to 0.
SHARED Floats rough_exp2(Floats x) {
    const auto up_to_one = [](Floats r) {
        return 0.99992522f + r * (0.69583354f + r * (0.22606716f + r * 0.07802452f));
    };
#if defined(NERFCLI_512)
    return _mm512_maskz_scalef_ps(0xFFFF, up_to_one(_mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)), x);
#else
    constexpr float ROUNDER = 12582912.f;  // adding it leaves the nearest whole number in the low bits
    const Floats rounded = (x - 0.5f) + ROUNDER;
    return Floats(Words(up_to_one(x - (rounded - ROUNDER))) + (Words(rounded) << 23));
#endif
}

// For positive x.
SHARED Floats log2(Floats x) {
    const Ints exponent = (Ints(x) - 0x3F3504F3) >> 23;  // leaves a mantissa between the roots of 1/2 and 2
    const Floats mantissa = Floats(Words(x) - (Words(exponent) << 23));
    const Floats t = (mantissa - 1.f) / (mantissa + 1.f), s = t * t;
    return __builtin_convertvector(exponent, Floats) + t * (2.88539008f + s * (0.96179669f + s * 0.58974f));
}

SHARED Quad quad_of(Floats v, int number) {
    return Quad{v[4 * number], v[4 * number + 1], v[4 * number + 2], v[4 * number + 3]};
}

// The inverse of load_quads.
SHARED void store_quads(float* to, int stride, Floats v) {
#if defined(NERFCLI_512)
    store(to, _mm512_maskz_extractf32x4_ps(0xF, v, 0)), store(to + stride, _mm512_maskz_extractf32x4_ps(0xF, v, 1));
    store(to + 2 * stride, _mm512_maskz_extractf32x4_ps(0xF, v, 2));
    store(to + 3 * stride, _mm512_maskz_extractf32x4_ps(0xF, v, 3));
#else
    UNROLL
    for (int number = 0; number < LANES / 4; ++number) store(to + number * stride, quad_of(v, number));
#endif
}

// The sum of each of four vectors' lanes.
SHARED Quad totals(Floats a, Floats b, Floats c, Floats d) {
    constexpr auto ALL = std::make_integer_sequence<int, LANES>();
    const Floats ab = pick<0, 4, 1, 5>(a, b, ALL) + pick<2, 6, 3, 7>(a, b, ALL);
    const Floats cd = pick<0, 4, 1, 5>(c, d, ALL) + pick<2, 6, 3, 7>(c, d, ALL);
    const Floats parts = pick<0, 1, 4, 5>(ab, cd, ALL) + pick<2, 3, 6, 7>(ab, cd, ALL);
#if defined(NERFCLI_512)
    const __m256 half = _mm512_maskz_extractf32x8_ps(0xFF, parts, 0) + _mm512_maskz_extractf32x8_ps(0xFF, parts, 1);
    return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#else
    Quad total = quad_of(parts, 0);
    UNROLL
    for (int number = 1; number < LANES / 4; ++number) total += quad_of(parts, number);
    return total;
#endif
}

SHARED Floats absolute(Floats x) { return Floats(Words(x) & 0x7FFFFFFFu); }

SHARED Floats dot(const Floats* a, const Floats* b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

}  // namespace nerf::splats
