#include "adam.h"

namespace nerf {
namespace {

constexpr int CACHE_LINE = 16, VALUES_IN_A_PART = 1 << 15;

void update(const AdamStep step, float* __restrict values, float* __restrict gradient, float* __restrict mean,
            float* __restrict square, Half* halves, int64_t count) {
    int64_t first = 0;
    for (; first + CACHE_LINE <= count; first += CACHE_LINE) {
        // An untouched line then costs one read in place of four reads and four writes.
        unsigned touched = 0;
#pragma GCC unroll 1
        for (int at = 0; at < CACHE_LINE; ++at) touched |= gradient[first + at] != 0.f;
        if (!touched) continue;
#pragma GCC unroll 1
        for (int at = 0; at < CACHE_LINE; ++at)
            step.apply(values[first + at], gradient[first + at], mean[first + at], square[first + at]);
        for (int at = 0; halves && at < CACHE_LINE; at += 8) store_halves(halves + first + at, values + first + at);
    }
    for (int64_t at = first; at < count; ++at) step.apply(values[at], gradient[at], mean[at], square[at]);
    for (; halves && first < count; first += 8) store_halves(halves + first, values + first);
}

}  // namespace

void adam_step(const Threads& threads, const AdamStep& step, float* values, float* gradient, float* mean, float* square,
               Half* halves, int64_t count) {
    threads.run_in_parts(count, VALUES_IN_A_PART, [&](int64_t first, int64_t end) {
        update(step, values + first, gradient + first, mean + first, square + first, halves ? halves + first : nullptr,
               end - first);
    });
}

}  // namespace nerf
