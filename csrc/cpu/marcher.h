// Walks a ray's occupied steps, testing a vector of steps at a time.
#pragma once
#include <cstdint>

#include "../core/marching.h"
#include "simd.h"
#include "threads.h"

namespace nerf {

class Marcher {
public:
    Stepping stepping;

    Marcher() = default;
    Marcher(const Marching& marching, int64_t ray)
        : stepping(marching.stepping(ray)), untested(stepping.first), found(0) {}

    SHARED bool has_next(const Bricks& bricks) {
        while (is_searching()) {
            locate(bricks);
            test(bricks);
        }
        return found;
    }

    SHARED bool is_searching() const { return !found & (untested < stepping.end); }

    struct Step {
        int number;
        float distance, length, point[3];
    };

    // Only after `has_next`.
    SHARED Step next() {
        const int lane = __builtin_ctz(found);
        found &= found - 1;
        return {tested + lane, distances[lane], lengths[lane], {points[0][lane], points[1][lane], points[2][lane]}};
    }

    // Finds the cells of the next steps, for `test`. Only while it `is_searching`.
    SHARED void locate(const Bricks& bricks) {
        Floats length, point[3];
        const Floats distance = stepping.distance(lane_numbers() + float(untested), length);
        stepping.point(distance, point);
        store(distances, distance);
        store(lengths, length);
        for (int axis = 0; axis < 3; ++axis) store(points[axis], point[axis]);
        store(cells, bricks.cell(point));
    }

    SHARED void test(const Bricks& bricks) {
        unsigned occupied = 0;
        UNROLL
        for (int lane = LANES - 1; lane >= 0; --lane) occupied = 2 * occupied + bricks.occupied(cells[lane]);
        found = occupied & ((1u << least(stepping.end - untested, LANES)) - 1);
        tested = untested;
        untested += LANES + stepping.empty_steps(tested + LANES - 1, bricks.empty_bricks(cells[LANES - 1]));
    }

private:
    int tested, untested;
    unsigned found;  // a bit for each occupied step from `tested` on
    alignas(4 * LANES) float distances[LANES], lengths[LANES], points[3][LANES];  // of those steps
    alignas(4 * LANES) unsigned cells[LANES];
};

struct PackedSamples {
    int64_t* ray;
    float *points, *distance, *length, *travel;
};

// counts: one for each ray.
void count_samples(const Threads& threads, const Marching& marching, int64_t* counts);

// Ray r's samples go from offsets[r] up to offsets[r + 1].
void write_samples(const Threads& threads, const Marching& marching, const int64_t* offsets, const PackedSamples& out);

}  // namespace nerf
