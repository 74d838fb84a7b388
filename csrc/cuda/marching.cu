// Marching into packed samples, one ray to a thread.
#include "kernel.cuh"
#include "marching.h"

using namespace nerf;

// Runs twice: without `offsets` it fills `counts`, and with them it writes the samples. Nothing is contracted into
// fused multiply-adds, so both runs round alike and find the same samples.
KERNEL march(Index count, Marching marching, Index* counts, const Index* offsets, Index* rays, float* points,
             float* distances, float* lengths, float* travels) {
    const Index ray = thread_index();
    if (ray >= count) return;
    const Bricks& bricks = marching.bricks;
    const Stepping stepping = marching.stepping(ray);
    Index sample = offsets ? offsets[ray] : 0;
    for (int number = stepping.first; number < stepping.end;) {
        float length, point[3];
        const float distance = stepping.distance(float(number), length);
        stepping.point(distance, point);
        const unsigned cell = bricks.cell(point);
        if (!bricks.occupied(cell)) {
            number += most(1, stepping.empty_steps(number, bricks.empty_bricks(cell)));
            continue;
        }
        if (offsets) {
            rays[sample] = ray;
            for (int axis = 0; axis < 3; ++axis) points[3 * sample + axis] = point[axis];
            distances[sample] = distance;
            lengths[sample] = length;
            travels[sample] = float(number) * marching.step;
        }
        ++sample;
        ++number;
    }
    if (!offsets) counts[ray] = sample;
}
