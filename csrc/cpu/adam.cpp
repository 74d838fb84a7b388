#include "adam.h"

namespace nerf {
namespace {

constexpr int CACHE_LINE = 16, VALUES_IN_A_PART = 1 << 15;
constexpr int LINES_AHEAD = 24;

template <int COUNT>
SHARED void update_each(const AdamStep& step, float* __restrict values, float* __restrict gradient,
                        float* __restrict mean, float* __restrict square) {
#pragma GCC unroll 1
    for (int at = 0; at < COUNT; ++at) step.apply(values[at], gradient[at], mean[at], square[at]);
}

template <int QUADS>
SHARED void update_quads(const AdamStep& step, float* values, float* gradient, float* __restrict square) {
    Few<QUAD> gradients[QUADS];
    float sums[QUADS], rates[QUADS];
    UNROLL
    for (int quad = 0; quad < QUADS; ++quad) {
        gradients[quad] = load_few<QUAD>(gradient + QUAD * quad);
        const Few<QUAD> squares = gradients[quad] * gradients[quad];
        sums[quad] = (squares[0] + squares[2]) + (squares[1] + squares[3]);
    }
#pragma GCC unroll 1
    for (int quad = 0; quad < QUADS; ++quad) rates[quad] = step.quad_rate(sums[quad], square[quad]);
    UNROLL
    for (int quad = 0; quad < QUADS; ++quad) {
        Few<QUAD> value = load_few<QUAD>(values + QUAD * quad);
        store(values + QUAD * quad, value -= step.shrink * value + rates[quad] * gradients[quad]);
        store(gradient + QUAD * quad, Few<QUAD>{});
    }
}

// An untouched line of the cache costs one read in place of several reads and writes. The others are listed first,
// since the processor could foresee neither a branch on each line nor which lines to fetch.
int list_lines(const float* gradient, int count, bool all, int* lines) {
    int listed = 0;
    for (int first = 0; first + CACHE_LINE <= count; first += CACHE_LINE) {
        __builtin_prefetch(gradient + first + 4 * LINES_AHEAD * CACHE_LINE, 0, 1);
        unsigned touched = all;
        for (int at = first; at < first + CACHE_LINE; at += LANES) touched |= sign_bits(Words(load(gradient + at) != 0.f));
        lines[listed] = first;
        listed += touched != 0;
    }
    return listed;
}

void update(const AdamStep step, float* values, float* gradient, float* mean, float* square, Half* halves, int count) {
    int lines[VALUES_IN_A_PART / CACHE_LINE];
    const int listed = list_lines(gradient, count, step.shrink != 0.f, lines), rest = count - count % CACHE_LINE;
    for (int number = 0; number < listed; ++number) {
        const int line = lines[number], ahead = lines[least(number + LINES_AHEAD, listed - 1)];
        __builtin_prefetch(values + ahead, 1);
        if (halves) __builtin_prefetch(halves + ahead, 1);
        if (mean) {
            for (const float* moment : {mean, square}) __builtin_prefetch(moment + ahead, 1);
            update_each<CACHE_LINE>(step, values + line, gradient + line, mean + line, square + line);
        } else {
            __builtin_prefetch(square + ahead / QUAD, 1);
            update_quads<CACHE_LINE / QUAD>(step, values + line, gradient + line, square + line / QUAD);
        }
        for (int at = line; halves && at < line + CACHE_LINE; at += QUAD) store_halves(halves + at, values + at);
    }
    for (int at = rest; mean && at < count; ++at) update_each<1>(step, values + at, gradient + at, mean + at, square + at);
    for (int at = rest; !mean && at < count; at += QUAD) update_quads<1>(step, values + at, gradient + at, square + at / QUAD);
    for (int at = rest; halves && at < count; at += QUAD) store_halves(halves + at, values + at);
}

}  // namespace

void adam_step(const Threads& threads, const AdamStep& step, float* values, float* gradient, float* mean, float* square,
               Half* halves, int64_t count) {
    threads.run_in_parts(count, VALUES_IN_A_PART, [&](int64_t first, int64_t end) {
        update(step, values + first, gradient + first, mean ? mean + first : nullptr,
               square + (mean ? first : first / QUAD), halves ? halves + first : nullptr, int(end - first));
    });
}

}  // namespace nerf
