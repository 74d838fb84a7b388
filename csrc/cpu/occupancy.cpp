#include "occupancy.h"

#include <memory>
#include <vector>

namespace nerf {
namespace {

constexpr int BRICKS_IN_A_TASK = 128;

// Calls `task` with the first brick of each row along z.
template <class Task>
void for_each_row(const Threads& threads, int side, const Task& task) {
    threads.run(side, [&](int64_t x) {
        for (int y = 0; y < side; ++y) task(Brick{{int(x), y, 0}, side});
    });
}

}  // namespace

void wanted_bricks(const Threads& threads, const bool* support, const Byte* gaps, int side, bool* wanted) {
    for_each_row(threads, side, [=](Brick brick) {
        for (; brick.place[2] < side; ++brick.place[2]) wanted[brick.number()] = brick.wanted(support, gaps);
    });
}

int64_t dense_corners(const Threads& threads, const Field& field, float threshold, const bool* wanted, int side,
                      Bits* corners) {
    static_assert(BLOCK == CELLS);
    std::atomic<int64_t> probed{0};
    threads.run_in_parts(side * side * side, BRICKS_IN_A_TASK, [&](int64_t first, int64_t end) {
        std::fill(corners + first, corners + end, 0);
        const int64_t count = std::count(wanted + first, wanted + end, true);
        if (!count) return;
        probed += count;
        Buffer<float> features(BLOCK * field.feature_count()), activations(BLOCK * field.rows());
        for (int64_t at = first; at < end; ++at) {
            if (!wanted[at]) continue;
            const Brick brick = Brick::numbered(int(at), side);
            alignas(64) float points[3 * BLOCK], density[BLOCK];
            UNROLL
            for (int axis = 0; axis < 3; ++axis)
                for (int bit = 0; bit < BLOCK; ++bit) points[axis * BLOCK + bit] = brick.corner(bit, axis);
            field.find_density(points, BLOCK, features.data(), activations.data(), density);
            Bits dense = 0;
            for (int bit = 0; bit < BLOCK; ++bit) dense |= Bits(density[bit] > threshold) << bit;
            corners[at] = dense;
        }
    });
    return probed;
}

void occupy(const Threads& threads, const Bits* corners, const bool* support, const float* edges, int side, Bits* bits,
            Byte* gaps, float* bounds) {
    const std::unique_ptr<Byte[]> spare(new Byte[side * side * side]);
    Byte *before = spare.get(), *after = gaps;
    std::vector<Byte> marks(side * 3 * side);  // each task has layers of its own
    Byte* layers = marks.data();
    for_each_row(threads, side, [=](Brick brick) {
        for (; brick.place[2] < side; ++brick.place[2])
            brick.occupy(corners, support, bits, before, layers + brick.place[0] * 3 * side);
    });
    for (int axis = 0; axis < 3; ++axis, std::swap(before, after))
        for_each_row(threads, side, [=](Brick brick) { brick.clear_along(axis, side, before, after); });
    for (int x = 1; x < side; ++x)
        for (int layer = 0; layer < 3 * side; ++layer) layers[layer] |= layers[x * 3 * side + layer];
    for (int axis = 0; axis < 3; ++axis) bound_layers(axis, side, layers, edges, bounds);
}

}  // namespace nerf
