// Short vectors of a row's features, from a table of floats or from its copy in half precision.
#pragma once
#include <cstdint>

#include "simd.h"

namespace nerf {

using Half = uint16_t;

template <class Value, int N>
struct VectorOf {
    typedef Value Type __attribute__((vector_size(sizeof(Value) * N)));
};

template <int N, class Value = float>
using Few = typename VectorOf<Value, N>::Type;

// A half's exponent has this much less bias than a float's. Without F16C, the smallest halves may flush to zero.
constexpr float HALF_BIAS = 0x1p112f;

template <int N>
SHARED Few<N> load_few(const float* from) {
    return load<Few<N>>(from);
}

template <int N>
SHARED Few<N> load_few(const Half* from) {
#ifdef __F16C__
    if constexpr (N == 8) return _mm256_cvtph_ps(load<__m128i>(from));
    if constexpr (N == 4) return _mm_cvtph_ps(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
#endif
    const auto extended = Few<N, unsigned>(__builtin_convertvector(load<Few<N, int16_t>>(from), Few<N, int>));
    return Few<N>(extended << 13 & 0x8FFFFFFFu) * HALF_BIAS;
}

// Four values, rounded to the nearest.
SHARED void store_halves(Half* to, const float* from) {
#ifdef __F16C__
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_cvtps_ph(load<__m128>(from), _MM_FROUND_TO_NEAREST_INT));
#else
    const auto bits = Few<4, unsigned>(load_few<4>(from) * (1.f / HALF_BIAS));
    const auto rounded = ((bits & 0x7FFFFFFFu) + 0xFFFu + (bits >> 13 & 1u)) >> 13;
    store(to, __builtin_convertvector(least(rounded, splat<Few<4, unsigned>>(0x7C00u)) | (bits >> 16 & 0x8000u), Few<4, Half>));
#endif
}

template <int N, int... LANE>
SHARED Few<2 * N> joined(Few<N> low, Few<N> high, std::integer_sequence<int, LANE...>) {
#ifdef __AVX2__
    if constexpr (N == 4) return _mm256_set_m128(high, low);
#endif
    return Few<2 * N>{low[LANE]..., high[LANE]...};
}

}  // namespace nerf
