// A ray's steps, and the occupancy grid that they are tested against. The twin is nerfcli/ops/reference.py.
#pragma once
#include "contraction.h"

namespace nerf {

constexpr int BRICK = 4;
constexpr float ENDLESS = 3e38f;
// How many times as fast as in the box a ray can cross the contracted cube. One that leaves the box at a grazing angle
// has steps of nine times the length before space shrinks around it.
constexpr float MAX_HASTE = 9.f;

struct Bricks {
    const unsigned long long* bits;
    const unsigned char* gaps;
    const float* bounds;
    int side;

    // 64 times the number of the point's brick, plus its bit.
    template <class Real>
    SHARED typename Lanes<Real>::Word cell(const Real* point) const {
        using Word = typename Lanes<Real>::Word;
        const float cells = float(side * BRICK);
        Word brick{}, bit{};
        UNROLL
        for (int axis = 0; axis < 3; ++axis) {
            const Word along = Lanes<Real>::truncate(clamp((point[axis] + 1.f) * (0.5f * cells), 0.f, cells - 1.f));
            brick = brick * unsigned(side) + (along >> 2);
            bit = bit << 2 | (along & 3u);
        }
        return brick << 6 | bit;
    }

    SHARED unsigned occupied(unsigned cell) const { return unsigned(bits[cell >> 6] >> (cell & 63u)) & 1u; }

    // How many whole bricks of empty space surround the cell.
    SHARED float empty_bricks(unsigned cell) const { return float(most(int(gaps[cell >> 6]), 1) - 1); }
};

// Of one of a brick's cells, in a grid of `side` bricks each way.
SHARED void lowest_corner(int brick, int bit, int side, float cell_size, float* point) {
    for (int axis = 2; axis >= 0; --axis, brick /= side, bit /= BRICK)
        point[axis] = float(brick % side * BRICK + bit % BRICK) * cell_size - 1.f;
}

// The steps of one ray. Only those from `first` up to `end` can be in an occupied cell.
struct Stepping {
    float origin[3], direction[3];
    float start, stride, enter, leave, inverse_reach;
    float steps_in_brick, steps_in_inner_brick;  // at least this many steps cross a brick: anywhere, and in the box
    float inner_first, inner_last;               // the steps between these are in the box
    int first, end;
    bool contracted;

    Stepping() = default;

    SHARED Stepping(const float* from, const float* towards, float nearest, float furthest, float jitter, float step,
                    bool is_contracted, const Bricks& bricks)
        : contracted(is_contracted) {
        float inverse[3], radius = 1.f;
        for (int axis = 0; axis < 3; ++axis) {
            origin[axis] = from[axis];
            direction[axis] = towards[axis];
            inverse[axis] = 1.f / (magnitude(towards[axis]) < 1e-9f ? 1e-9f : towards[axis]);
        }
        if (contracted) {
            const float along = origin[0] * direction[0] + origin[1] * direction[1] + origin[2] * direction[2];
            float closest[3];
            for (int axis = 0; axis < 3; ++axis) closest[axis] = origin[axis] - along * direction[axis];
            radius = most(max_norm(closest), 1.f) * 1.001f;
        }
        const float box[6] = {-radius, -radius, -radius, radius, radius, radius};
        cross(box, inverse, enter, leave);
        inverse_reach = max_norm(direction) / radius;
        if (contracted) {
            stride = step * radius / (1.f - 0.5f / radius);
            nearest = evened(nearest);
            furthest = evened(least(leave + HORIZON * radius, furthest));
        } else {
            stride = step;
            nearest = most(nearest, enter);
            furthest = least(leave, furthest);
        }
        start = nearest + jitter * stride;
        const float count = ceilf(clamp((furthest - start) / stride, 0.f, 16.f / step));
        const float straight = clamp(2.f / (bricks.side * step * max_norm(direction)), 0.f, 1e6f);
        steps_in_brick = contracted ? straight / MAX_HASTE : straight;
        steps_in_inner_brick = contracted && radius < 1.002f ? 0.98f * straight : 0.f;
        inner_first = (enter - start) / stride;
        inner_last = (leave - start) / stride;
        first = 0;
        end = int(count);
        if (!contracted) {
            float from_distance, to_distance;
            cross(bricks.bounds, inverse, from_distance, to_distance);
            first = int(clamp((from_distance - start) / stride, 0.f, count));
            end = to_distance < from_distance ? first : int(clamp((to_distance - start) / stride + 2.f, 0.f, count));
        }
    }

    // The distance along the ray at a step, and that step's length.
    template <class Real>
    SHARED Real distance(Real step, Real& length) const {
        const Real even = start + step * stride;
        length = splat<Real>(stride);
        if (!contracted) return even;
        const Real inner = clamp(even, enter, leave);
        const Real stretch = 1.f / most(1.f - magnitude(even - inner) * inverse_reach, splat<Real>(1e-6f));
        length *= stretch * stretch;
        return inner + (even - inner) * stretch;
    }

    // How many steps after this one are sure to be empty.
    SHARED int empty_steps(int step, float empty_bricks) const {
        const float inner = least(empty_bricks * steps_in_inner_brick, inner_last - float(step));
        return int(most(empty_bricks * steps_in_brick, float(step) >= inner_first ? inner : 0.f));
    }

    // The point in the cube.
    template <class Real>
    SHARED void point(Real distance, Real* out) const {
        for (int axis = 0; axis < 3; ++axis) out[axis] = origin[axis] + distance * direction[axis];
        if (contracted) contract(out);
    }

private:
    SHARED void cross(const float* box, const float* inverse, float& in, float& out) const {
        in = -ENDLESS;
        out = ENDLESS;
        for (int axis = 0; axis < 3; ++axis) {
            const float middle = (0.5f * (box[axis] + box[axis + 3]) - origin[axis]) * inverse[axis];
            const float half = 0.5f * (box[axis + 3] - box[axis]) * magnitude(inverse[axis]);
            in = most(in, middle - half);
            out = least(out, middle + half);
        }
    }

    SHARED float evened(float distance) const {
        const float inner = clamp(distance, enter, leave);
        return inner + (distance - inner) / (1.f + magnitude(distance - inner) * inverse_reach);
    }
};

// Rays, and the space that they cross. `nearest` and `furthest` may be null. `jitter` is [count, 2]: for the steps, and
// for the resampling.
struct Marching {
    Index count;
    const float* origins;
    const float* directions;
    const float* nearest;
    const float* furthest;
    const float* jitter;
    Bricks bricks;
    float step;
    int contracted;

    SHARED Stepping stepping(Index ray) const {
        const float from = nearest ? nearest[ray] : 0.f, to = furthest ? furthest[ray] : ENDLESS;
        return {origins + 3 * ray, directions + 3 * ray, from, to, jitter[2 * ray], step, contracted != 0, bricks};
    }
};

}  // namespace nerf
