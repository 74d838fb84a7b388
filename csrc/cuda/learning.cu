// What a round's errors teach. A `note` kernel has one pixel to a thread, and adds it to sums that start at zero.
#include "kernel.cuh"
#include "learning.h"

using namespace nerf::rounds;

struct AtomicAdd {
    SHARED void operator()(float* sum, float term) const { atomicAdd(sum, term); }
};

KERNEL note_tiles(Index count, int each, const Index* slots, const Index* tiles, const float* squared_errors,
                  const float* weights, int tile_count, float* sums) {
    const Index pixel = thread_index();
    if (pixel >= count) return;
    const Index slot = slots[pixel / each];
    TileErrors{tiles, squared_errors, weights, tile_count}.note(pixel, slot, sums + 2 * tile_count * slot, AtomicAdd{});
}

// One tile to a thread.
KERNEL update_errors(Index count, int tile_count, const float* sums, float* errors, float memory) {
    const Index tile = thread_index();
    if (tile >= count) return;
    const float* own = sums + tile + tile / tile_count * tile_count;
    errors[tile] = blended(errors[tile], memory, own[0], own[tile_count]);
}

KERNEL note_patches(Index count, int each, const Index* slots, const float* uv, const float* grad_colors,
                    const float* weights, float* sums) {
    const Index pixel = thread_index();
    if (pixel >= count) return;
    float* own = sums + slots[pixel / each] * PATCHES * PatchErrors::SUMS;
    PatchErrors{uv, grad_colors, weights}.note(pixel, own, AtomicAdd{});
}

// Each value counts those below it, and the one that finds itself in the middle of the positive ones writes.
template <class Value>
SHARED void find_median(Index own, Index end, int stride, Value value, float& median) {
    const float mine = own < end ? value(own) : 0.f;
    if (!(mine > 0.f)) return;
    int positive = 0, before = 0;
    for (Index index = 0; index < end; index += stride) {
        const float other = value(index);
        positive += other > 0.f;
        before += other > 0.f && (other < mine || (other == mine && index < own));
    }
    if (before == (positive - 1) / 2) median = mine;
}

// Runs once for each stage, in order, since each needs all of the one before. A thread has an image or a patch.
KERNEL update_trust(Index count, int stage, Index slots, const float* sums, float* medians, int stride, float* biases,
                    float* errors, float* patches, float* frames, float patch_memory, float frame_memory,
                    float min_bias, float bias_in_medians, float min_error_ratio, float error_in_deviations,
                    float min_error, float min_trust) {
    const Index index = thread_index();
    if (index >= count) return;
    const Trust trust{biases,
                      errors,
                      patches,
                      frames,
                      {patch_memory, frame_memory, min_bias, bias_in_medians, min_error_ratio, error_in_deviations,
                       min_error, min_trust}};
    Typical& typical = *reinterpret_cast<Typical*>(medians);
    if (stage == 0) {
        if (index < slots) trust.update(index, sums + index * PATCHES * PatchErrors::SUMS);
    } else if (stage == 1) {
        find_median(index * stride, slots * PATCHES, stride, [&](Index it) { return trust.bias(it); }, typical.bias);
        find_median(index, slots, 1, [&](Index it) { return errors[it]; }, typical.error);
    } else if (stage == 2) {
        find_median(index, slots, 1, [&](Index it) { return trust.deviation(it, typical.error); }, typical.deviation);
    } else {
        trust.judge(index, typical);
    }
}

// These sums are the running ones, which have already faded.
KERNEL note_sky(Index count, Index length, Index each, Index camera_count, const float* directions,
                const Index* cameras, const float* colors, const float* alphas, const float* backgrounds,
                const float* weights, const bool* is_sky, const float* opacities, const float* gain, int side,
                float open_weight, float covered_weight, float* sums) {
    const Index pixel = thread_index();
    if (pixel >= count) return;
    const SkyPixels pixels{directions, length,    each, cameras,      colors, alphas,      backgrounds,   weights,
                           is_sky,     opacities, gain, camera_count, side,   open_weight, covered_weight};
    pixels.note(pixel, sums + pixels.cell(pixel / each, pixel % each), AtomicAdd{});
}

// One cell of the coarser level to a thread.
KERNEL pull_sky(Index count, int side, const float* sums, float* coarse) {
    const int cell = int(thread_index());
    const SkyLevel level{side, sums};
    if (cell < count) level.pull(cell / level.coarse_side(), cell % level.coarse_side(), coarse);
}

// One cell to a thread.
KERNEL push_sky(Index count, int side, const float* sums, const float* coarse, float* means, unsigned char* bytes) {
    const int cell = int(thread_index());
    if (cell < count) SkyLevel{side, sums}.push(cell / side, cell % side, coarse, means, bytes);
}
