// The sparse Adam step for several parameters at once, four entries to a thread. It is a step's one pass over the
// table: it unscales, updates, clears the gradient and writes the fp16 copy. Entries that no sample touched cost one
// read, except in the few steps that shrink them all.
#include "adam.h"
#include "half.cuh"
#include "kernel.cuh"

using namespace nerf;

constexpr int SLOTS = 6;

struct AdamSlot {
    Index first_thread;
    Index entries;
    Aligned* values;
    Aligned* gradient;
    Aligned* mean;
    Aligned* square;
    float rate;
    AlignedHalf* half;
    float shrink;
};

struct AdamSlots {
    AdamSlot slots[6];

    SHARED AdamSlot of(Index thread) const {
        AdamSlot found = slots[0];
        UNROLL
        for (int at = 1; at < SLOTS; ++at)
            if (slots[at].entries && thread >= slots[at].first_thread) found = slots[at];
        return found;
    }
};

// `verdict` starts as two zeros. It gets the scale, which the next kernel changes, and then whether any entry overflowed.
KERNEL find_overflow(Index count, AdamSlots slots, const float* scale, float* verdict) {
    const Index thread = thread_index();
    if (thread >= count) return;
    if (!thread) verdict[0] = *scale;
    const AdamSlot slot = slots.of(thread);
    const Index first = (thread - slot.first_thread) * QUAD;
    for (Index at = first; at < least(first + QUAD, slot.entries); ++at)
        if (!(magnitude(slot.gradient[at]) < 3e38f)) verdict[1] = 1.f;
}

template <int COUNT>
SHARED void update(const AdamSlot& slot, Index first, const AdamStep& step, float factor, bool skipped) {
    using Floats = Pack<float, COUNT>;
    Floats gradient = Floats::at(slot.gradient + first);
    bool touched = false;
    UNROLL
    for (int at = 0; at < COUNT; ++at) touched |= gradient.values[at] != 0.f;
    if (!touched && !step.shrink) return;
    Floats{}.put(slot.gradient + first);
    if (skipped) gradient = Floats{};
    float summed = 0.f;
    UNROLL
    for (int at = 0; at < COUNT; ++at) {
        gradient.values[at] *= factor;
        summed += gradient.values[at] * gradient.values[at];
    }
    Floats value = Floats::at(slot.values + first);
    if (slot.mean) {
        Floats mean = Floats::at(slot.mean + first), square = Floats::at(slot.square + first);
        UNROLL
        for (int at = 0; at < COUNT; ++at)
            step.apply(value.values[at], gradient.values[at], mean.values[at], square.values[at]);
        mean.put(slot.mean + first);
        square.put(slot.square + first);
    } else {  // the entries are whole quads
        const float rate = step.quad_rate(summed, slot.square[first / QUAD]);
        UNROLL
        for (int at = 0; at < COUNT; ++at)
            value.values[at] -= step.shrink * value.values[at] + rate * gradient.values[at];
    }
    value.put(slot.values + first);
    if (slot.half) Pack<Half, COUNT>::of(value.values).put(slot.half + first);
}

// Without a loss scale, `verdict` and `scale` are null.
KERNEL adam_step(Index count, AdamSlots slots, AdamStep step, const float* verdict, float* scale, float growth,
                 float min_scale, float max_scale) {
    const Index thread = thread_index();
    if (thread >= count) return;
    const bool skipped = verdict && verdict[1] != 0.f;
    const float factor = verdict ? 1.f / verdict[0] : 1.f;
    if (!thread && verdict) *scale = clamp(verdict[0] * (skipped ? 0.5f : growth), min_scale, max_scale);
    const AdamSlot slot = slots.of(thread);
    const Index first = (thread - slot.first_thread) * QUAD;
    step.rate *= slot.rate;
    step.shrink *= slot.shrink;
    if (first + QUAD <= slot.entries) return update<QUAD>(slot, first, step, factor, skipped);
    for (Index at = first; at < slot.entries; ++at) update<1>(slot, at, step, factor, skipped);
}
