// Drawing a round's pixels. Between the needs and the draw, torch takes the running sum of each group's needs.
#include "drawing.h"
#include "kernel.cuh"

using namespace nerf::rounds;

// One thread.
KERNEL choose_images(Index count, const float* frames, int slots, float least_chance, int groups, int seed,
                     Index* chosen) {
    if (thread_index() < count) Needs{nullptr, nullptr, frames, slots, 0, least_chance}.choose(groups, seed, chosen);
}

// One tile of a group's image to a thread.
KERNEL find_needs(Index count, const Index* chosen, int side, const float* errors, const float* patches, Index* needs) {
    const Index index = thread_index();
    if (index >= count) return;
    const Index slot = chosen[index / (side * side)];
    const int tile = int(index % (side * side));
    const float trust = Needs{errors, patches, nullptr, 0, side, 0.f}.trust(slot, tile / side, tile % side);
    needs[index] = Needs::need(errors[slot * side * side + tile], trust);
}

// One pixel to a thread.
KERNEL draw_pixels(Index count, const Index* table, const Index* chosen, const Index* running, int side,
                   const float* patches, const float* frames, float least_chance, int batches, int groups, int each,
                   int dealing, float uniform_ratio, int seed, Index* slots, Index* cameras, float* uv, Index* tiles,
                   float* weights) {
    const Index index = thread_index();
    if (index >= count) return;
    const int group = int(index / (batches * each)), mark = int(index % (batches * each));
    const Draw draw{batches, groups, each, dealing, uniform_ratio, seed};
    const Marks marks(draw, group, running + Index(group) * side * side, side * side);
    const Index position = marks.position(mark), slot = chosen[group];
    int tile = 0;
    for (int last = marks.tiles - 1; tile < last;) {
        const int middle = (tile + last) / 2;
        if (marks.end_of(middle) <= position)
            tile = middle + 1;
        else
            last = middle;
    }
    marks.write(mark, tile, {nullptr, patches, frames, 0, side, least_chance}, slot,
                reinterpret_cast<const Slot*>(table)[slot], {slots, cameras, uv, tiles, weights});
}
