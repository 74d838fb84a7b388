// Marching into packed samples, one ray to a thread.
#include "kernel.cuh"
#include "marching.h"

using namespace nerf;

// Runs twice: without `offsets` it fills `counts`, and with them it writes the samples. Nothing is contracted into
// fused multiply-adds, so both runs round alike and find the same samples.
KERNEL march(Index count, const float* origins, const float* directions, const float* nearest, const float* furthest,
             const float* jitter, const Index* bits, const unsigned char* gaps, const float* bounds, int side,
             float step, int contracted, Index* counts, const Index* offsets, Index* rays, float* points,
             float* distances, float* lengths, float* travels) {
    const Index ray = thread_index();
    if (ray >= count) return;
    const Bricks bricks{reinterpret_cast<const unsigned long long*>(bits), gaps, bounds, side};
    const Stepping stepping(origins + 3 * ray, directions + 3 * ray, nearest ? nearest[ray] : 0.f,
                            furthest ? furthest[ray] : ENDLESS, jitter[ray], step, contracted, bricks);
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
            travels[sample] = float(number) * step;
        }
        ++sample;
        ++number;
    }
    if (!offsets) counts[ray] = sample;
}
