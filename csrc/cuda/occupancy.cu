// The two ends of an occupancy update. The field is evaluated between them.
#include "kernel.cuh"
#include "marching.h"

using namespace nerf;

constexpr int CELLS = BRICK * BRICK * BRICK;

// One cell to a thread.
KERNEL brick_corners(Index count, const Index* bricks, int side, float cell_size, float* corners) {
    const Index index = thread_index();
    if (index < count) lowest_corner(int(bricks[index / CELLS]), int(index % CELLS), side, cell_size, corners + 3 * index);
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
