// Vectors of the processor's own width. Each intrinsic has a portable form beside it, so that defining NERFCLI_LANES
// and NERFCLI_BF16 by hand runs a wider instruction set's logic on any processor.
#pragma once
#include <cstring>
#include <new>
#include <utility>
#include <vector>
#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "../core/common.h"

#if defined(__AVX512DQ__) && NERFCLI_LANES == 16
#define NERFCLI_512
#elif defined(__AVX2__) && NERFCLI_LANES == 8
#define NERFCLI_256
#elif defined(__SSE2__) && NERFCLI_LANES == 4
#define NERFCLI_128
#endif

namespace nerf {

constexpr int LANES = NERFCLI_LANES;
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int Ints __attribute__((vector_size(4 * LANES)));
typedef unsigned Words __attribute__((vector_size(4 * LANES)));

template <>
struct Lanes<Floats> {
    using Word = Words;
    static SHARED Words truncate(Floats value) { return Words(__builtin_convertvector(value, Ints)); }
    static SHARED Floats to_real(Words value) { return __builtin_convertvector(Ints(value), Floats); }
};

template <class Vector = Floats>
SHARED Vector load(const void* from) {
    Vector value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class Vector>
SHARED void store(void* to, Vector value) {
    std::memcpy(to, &value, sizeof value);
}

constexpr int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }

SHARED Floats lane_numbers() {
    alignas(64) static constexpr float NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(NUMBERS);
}

// exp(x) = power x (1 + rest), for x from -80 to 80. NaN stays NaN, so that divergence shows.
SHARED Floats split_exp(Floats x, Floats& power) {
    constexpr float ROUNDER = 12582912.f;  // adding it leaves the nearest whole number in the low bits
    x = least(splat<Floats>(80.f), most(splat<Floats>(-80.f), x));
    const Floats rounded = x * 1.44269504f + ROUNDER, whole = rounded - ROUNDER;
    const Floats r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    power = Floats((Words(rounded) + 127u) << 23);
    return r + r * r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)))));
}

SHARED Floats exp(Floats x) {
    Floats power, rest = split_exp(x, power);
    return power + power * rest;
}

// 1 - exp(-optical_depth), precise for thin samples too.
SHARED Floats opacity_of(Floats optical_depth) {
    Floats power, rest = split_exp(-optical_depth, power);
    return (1.f - power) - power * rest;
}

// Within each group of four lanes, picks by 0 to 3 from `a` and by 4 to 7 from `b`.
template <int P0, int P1, int P2, int P3, int... LANE>
SHARED Floats pick(Floats a, Floats b, std::integer_sequence<int, LANE...>) {
    constexpr int FROM[] = {P0 % 4 + P0 / 4 * LANES, P1 % 4 + P1 / 4 * LANES, P2 % 4 + P2 / 4 * LANES,
                            P3 % 4 + P3 / 4 * LANES};
#ifdef __clang__
    return __builtin_shufflevector(a, b, (FROM[LANE % 4] + LANE / 4 * 4)...);
#else
    return __builtin_shuffle(a, b, Ints{(FROM[LANE % 4] + LANE / 4 * 4)...});
#endif
}

// Within each group of four lanes, the transpose of four vectors.
SHARED void transpose_quads(Floats* v) {
    constexpr auto ALL = std::make_integer_sequence<int, LANES>();
    const Floats low01 = pick<0, 4, 1, 5>(v[0], v[1], ALL), high01 = pick<2, 6, 3, 7>(v[0], v[1], ALL);
    const Floats low23 = pick<0, 4, 1, 5>(v[2], v[3], ALL), high23 = pick<2, 6, 3, 7>(v[2], v[3], ALL);
    v[0] = pick<0, 1, 4, 5>(low01, low23, ALL), v[1] = pick<2, 3, 6, 7>(low01, low23, ALL);
    v[2] = pick<0, 1, 4, 5>(high01, high23, ALL), v[3] = pick<2, 3, 6, 7>(high01, high23, ALL);
}

// Groups of four floats, each from `place(its number)`.
template <class Place>
SHARED Floats gather_quads(const Place& place) {
#if defined(NERFCLI_512)
    __m512 quads = _mm512_insertf32x4(_mm512_castps128_ps512(_mm_loadu_ps(place(0))), _mm_loadu_ps(place(1)), 1);
    quads = _mm512_insertf32x4(quads, _mm_loadu_ps(place(2)), 2);
    return _mm512_insertf32x4(quads, _mm_loadu_ps(place(3)), 3);
#elif defined(NERFCLI_256)
    return _mm256_loadu2_m128(place(1), place(0));
#else
    float quads[LANES];
    for (int number = 0; number < LANES / 4; ++number) std::memcpy(quads + 4 * number, place(number), 16);
    return load(quads);
#endif
}

SHARED Floats load_quads(const float* from, int stride) {
    return gather_quads([=](int quad) { return from + quad * stride; });
}

// The highest bit of each lane. The first lane's is the lowest.
SHARED unsigned sign_bits(Words signs) {
#if defined(NERFCLI_512)
    return _mm512_movepi32_mask(__m512i(signs));
#elif defined(NERFCLI_256)
    return _mm256_movemask_ps(__m256(signs));
#elif defined(NERFCLI_128)
    return _mm_movemask_ps(__m128(signs));
#else
    unsigned all = 0;
    UNROLL
    for (int lane = 0; lane < LANES; ++lane) all |= signs[lane] >> 31 << lane;
    return all;
#endif
}

// `rows` is a multiple of LANES, and `columns` of 4.
inline void transpose(const float* from, int from_stride, int rows, int columns, float* to, int to_stride) {
    for (int row = 0; row < rows; row += LANES)
        for (int column = 0; column < columns; column += 4) {
            Floats in[4];
            for (int i = 0; i < 4; ++i) in[i] = load_quads(from + (row + i) * from_stride + column, 4 * from_stride);
            transpose_quads(in);
            for (int i = 0; i < 4; ++i) store(to + (column + i) * to_stride + row, in[i]);
        }
}

// Starts on a cache line, and leaves new elements unset: clearing them would cost as much as filling them.
template <class T>
struct ScratchAllocator {
    using value_type = T;
    ScratchAllocator() = default;
    template <class Other>
    ScratchAllocator(const ScratchAllocator<Other>&) {}
    T* allocate(std::size_t count) { return static_cast<T*>(operator new(count * sizeof(T), std::align_val_t(64))); }
    void deallocate(T* memory, std::size_t) { operator delete(memory, std::align_val_t(64)); }
    void construct(T*) {}
    bool operator==(const ScratchAllocator&) const { return true; }
    bool operator!=(const ScratchAllocator&) const { return false; }
};

template <class T>
using Buffer = std::vector<T, ScratchAllocator<T>>;

}  // namespace nerf
