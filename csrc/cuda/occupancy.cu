// An occupancy update, before and after the probes of the field. One brick to a thread, unless it says otherwise.
#include "kernel.cuh"
#include "occupancy.h"

using namespace nerf;

// One cell to a thread.
KERNEL brick_corners(Index count, const Index* bricks, int side, float cell_size, float* corners) {
    const Index index = thread_index();
    if (index < count) lowest_corner(int(bricks[index / CELLS]), int(index % CELLS), side, cell_size, corners + 3 * index);
}

KERNEL pack_bricks(Index count, const float* densities, float threshold, Index* bits) {
    const Index brick = thread_index();
    if (brick >= count) return;
    unsigned long long word = 0;
    for (int bit = 0; bit < CELLS; ++bit)
        if (densities[brick * CELLS + bit] > threshold) word |= 1ull << bit;
    bits[brick] = Index(word);
}

KERNEL wanted_bricks(Index count, int side, const bool* support, const unsigned char* gaps, bool* wanted) {
    const Index index = thread_index();
    if (index < count) wanted[index] = Brick::numbered(int(index), side).wanted(support, gaps);
}

// Threads that mark the same layer all write the same value.
KERNEL occupy(Index count, int side, const Index* corners, const bool* support, Index* bits, unsigned char* gaps,
              unsigned char* layers) {
    const Index index = thread_index();
    if (index >= count) return;
    Brick::numbered(int(index), side)
        .occupy(reinterpret_cast<const Bits*>(corners), support, reinterpret_cast<Bits*>(bits), gaps, layers);
}

KERNEL clear_along(Index count, int side, int axis, const unsigned char* before, unsigned char* after) {
    const Index index = thread_index();
    if (index < count) Brick::numbered(int(index), side).clear_along(axis, 1, before, after);
}

// One axis to a thread.
KERNEL bound(Index count, int side, const unsigned char* layers, const float* edges, float* bounds) {
    const Index axis = thread_index();
    if (axis < count) bound_layers(int(axis), side, layers, edges, bounds);
}
