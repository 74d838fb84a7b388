#include "adam.h"

namespace nerf {
namespace {

constexpr int CACHE_LINE = 16, VALUES_IN_A_PART = 1 << 15;
constexpr int LINES_AHEAD = 16;

void update(const AdamStep step, float* __restrict values, float* __restrict gradient, float* __restrict mean,
            float* __restrict square, Half* halves, int count) {
    // An untouched line costs one read in place of four reads and four writes. The others are listed first, since
    // the processor could foresee neither a branch on each line nor which lines to fetch.
    int lines[VALUES_IN_A_PART / CACHE_LINE], listed = 0, first = 0;
    for (; first + CACHE_LINE <= count; first += CACHE_LINE) {
        unsigned touched = step.shrink != 0.f;
        for (int at = first; at < first + CACHE_LINE; at += LANES) touched |= sign_bits(Words(load(gradient + at) != 0.f));
        lines[listed] = first;
        listed += touched != 0;
    }
    for (int number = 0; number < listed; ++number) {
        const int line = lines[number], ahead = lines[least(number + LINES_AHEAD, listed - 1)];
        for (const float* array : {values, mean, square}) __builtin_prefetch(array + ahead, 1);
        if (halves) __builtin_prefetch(halves + ahead, 1);
#pragma GCC unroll 1
        for (int at = 0; at < CACHE_LINE; ++at)
            step.apply(values[line + at], gradient[line + at], mean[line + at], square[line + at]);
        for (int at = 0; halves && at < CACHE_LINE; at += 8) store_halves(halves + line + at, values + line + at);
    }
    for (int at = first; at < count; ++at) step.apply(values[at], gradient[at], mean[at], square[at]);
    for (; halves && first < count; first += 8) store_halves(halves + first, values + first);
}

}  // namespace

void adam_step(const Threads& threads, const AdamStep& step, float* values, float* gradient, float* mean, float* square,
               Half* halves, int64_t count) {
    threads.run_in_parts(count, VALUES_IN_A_PART, [&](int64_t first, int64_t end) {
        update(step, values + first, gradient + first, mean + first, square + first, halves ? halves + first : nullptr,
               int(end - first));
    });
}

}  // namespace nerf
