// The one matrix product that every layer's forward and backward pass is made of.
// It sums over 32-bit words. A word is a float or, where the processor multiplies them in pairs, two bfloat16.
#pragma once
#include "simd.h"

namespace nerf {

#ifdef NERFCLI_BF16
constexpr int IN_A_WORD = 2;
#else
constexpr int IN_A_WORD = 1;
#endif

// Rounds the bits of two floats to bfloat16, in one word.
template <class Word>
SHARED Word paired(Word low, Word high) {
    return (low + 0x8000u) >> 16 | ((high + 0x8000u) & 0xFFFF0000u);
}

SHARED Floats multiply_add(Floats sum, const float* word, Floats words) {
    if constexpr (IN_A_WORD == 1) return sum + *word * words;
    const Words a = splat<Words>(load<unsigned>(word)), b = Words(words);
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
#else
    return sum + Floats(a << 16) * Floats(b << 16) + Floats(a & 0xFFFF0000u) * Floats(b & 0xFFFF0000u);
#endif
}

struct Matrix {
    const float* words;
    int stride;
};

// With 16 vector registers, 12 sums leave room for the operands.
#if defined(__AVX512F__) || defined(__aarch64__) || NERFCLI_LANES == 16
constexpr int SUMS_IN_REGISTERS = 16;
#else
constexpr int SUMS_IN_REGISTERS = 12;
#endif

template <int ROWS, int VECTORS, class Finish>
SHARED void multiply_tile(Matrix a, Matrix b, int depth, int row, int column, const Finish& finish) {
    Floats sums[ROWS][VECTORS] = {};
    const float *left = a.words + row * a.stride, *right = b.words + column;
#pragma GCC unroll 2
    for (int k = 0; k < depth; ++k, ++left, right += b.stride) {
        UNROLL
        for (int r = 0; r < ROWS; ++r) {
            UNROLL
            for (int v = 0; v < VECTORS; ++v)
                sums[r][v] = multiply_add(sums[r][v], left + r * a.stride, load(right + v * LANES));
        }
    }
    UNROLL
    for (int r = 0; r < ROWS; ++r) {
        UNROLL
        for (int v = 0; v < VECTORS; ++v) finish(row + r, column + v * LANES, sums[r][v]);
    }
}

template <int VECTORS, class Finish>
SHARED void multiply_columns(Matrix a, Matrix b, int rows, int depth, int column, const Finish& finish) {
    constexpr int TALL = SUMS_IN_REGISTERS / 2;
    constexpr int WHOLE = TALL % 4 ? 2 * TALL : TALL;  // tall tiles cover a multiple of this, and short ones the rest
    int row = 0;
    for (; row < rows / WHOLE * WHOLE; row += TALL) multiply_tile<TALL, VECTORS>(a, b, depth, row, column, finish);
    for (; row < rows; row += 4) multiply_tile<4, VECTORS>(a, b, depth, row, column, finish);
}

// Calls `finish(row, column, vector)` over the product of a [rows, depth] and b [depth, columns].
// `rows` is 1 or a multiple of 4, and `columns` a multiple of LANES.
template <class Finish>
void multiply(Matrix a, Matrix b, int rows, int depth, int columns, const Finish finish) {
    int column = 0;
    if (rows == 1) {
        for (; column + 4 * LANES <= columns; column += 4 * LANES) multiply_tile<1, 4>(a, b, depth, 0, column, finish);
        for (; column < columns; column += LANES) multiply_tile<1, 1>(a, b, depth, 0, column, finish);
    }
    for (; column + 2 * LANES <= columns; column += 2 * LANES) multiply_columns<2>(a, b, rows, depth, column, finish);
    if (column < columns) multiply_columns<1>(a, b, rows, depth, column, finish);
}

}  // namespace nerf
