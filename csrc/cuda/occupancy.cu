// The two ends of an occupancy update. The field is evaluated between them.
#include "kernel.cuh"
#include "marching.h"

using namespace nerf;

constexpr int CELLS = BRICK * BRICK * BRICK;

// One cell to a thread.
KERNEL brick_corners(Index count, const Index* bricks, int side, float cell_size, float* corners) {
    const Index index = thread_index();
    if (index >= count) return;
    int brick = int(bricks[index / CELLS]), bit = int(index % CELLS);
    for (int axis = 2; axis >= 0; --axis, brick /= side, bit /= BRICK)
        corners[3 * index + axis] = float(brick % side * BRICK + bit % BRICK) * cell_size - 1.f;
}

// One brick to a thread.
KERNEL pack_bricks(Index count, const float* densities, float threshold, Index* bits) {
    const Index brick = thread_index();
    if (brick >= count) return;
    unsigned long long word = 0;
    for (int bit = 0; bit < CELLS; ++bit)
        if (densities[brick * CELLS + bit] > threshold) word |= 1ull << bit;
    bits[brick] = Index(word);
}
