// An occupancy update, before and after the probes of the field. One brick to a thread, unless it says otherwise.
#include "kernel.cuh"
#include "occupancy.h"

using namespace nerf;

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
