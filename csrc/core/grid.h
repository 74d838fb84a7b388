// A point's cell on one level of the grid. The twin is nerfcli/ops/reference.py.
#pragma once
#include "common.h"

namespace nerf {

// Filled in by nerfcli/ops/grid_layout.py.
struct Level {
    float scale;
    unsigned first, mask, hashed, last_cell, multipliers[5];
};

// Bit `axis` of a corner's number says whether it is on the cell's high side.
template <int D, class Real = float>
struct Cell {
    using Word = typename Lanes<Real>::Word;
    static constexpr int CORNERS = 1 << D;

    Word vertex[D];
    Real fraction[D];
    Real slope[D];  // of the fraction, against the point

    // `point` must be inside [0, 1].
    SHARED Cell(const Real* point, const Level& level, float shift, bool smooth) {
        UNROLL
        for (int axis = 0; axis < D; ++axis) {
            const Real position = point[axis] * level.scale + shift;
            vertex[axis] = least(Lanes<Real>::truncate(position), splat<Word>(level.last_cell));
            const Real along = position - Lanes<Real>::to_real(vertex[axis]);
            fraction[axis] = smooth ? along * along * (3.f - 2.f * along) : along;
            slope[axis] = smooth ? 6.f * level.scale * along * (1.f - along) : splat<Real>(level.scale);
        }
    }

    // Each corner's row, counted from the level's first.
    SHARED void rows(const Level& level, Word* out) const {
        if (level.hashed)
            combine<true>(level, out);
        else
            combine<false>(level, out);
    }

    SHARED void weights(Real whole, Real* out) const {
        out[0] = whole;
        UNROLL
        for (int axis = 0; axis < D; ++axis) {
            UNROLL
            for (int corner = 0; corner < 1 << axis; ++corner) {
                out[corner + (1 << axis)] = out[corner] * fraction[axis];
                out[corner] *= 1.f - fraction[axis];
            }
        }
    }

    // The derivative along one axis of the interpolation of `values`, one for each corner.
    SHARED Real derivative(const Real* values, int along) const {
        Real folded[CORNERS];
        UNROLL
        for (int corner = 0; corner < CORNERS; ++corner) folded[corner] = values[corner];
        UNROLL
        for (int axis = D - 1; axis >= 0; --axis) {
            UNROLL
            for (int corner = 0; corner < 1 << axis; ++corner) {
                const Real rise = folded[corner + (1 << axis)] - folded[corner];
                folded[corner] = axis == along ? rise * slope[axis] : folded[corner] + rise * fraction[axis];
            }
        }
        return folded[0];
    }

private:
    template <bool HASHED>
    SHARED void combine(const Level& level, Word* out) const {
        out[0] = Word{};
        UNROLL
        for (int axis = 0; axis < D; ++axis) {
            const Word low = vertex[axis] * level.multipliers[axis], high = low + level.multipliers[axis];
            UNROLL
            for (int corner = 0; corner < 1 << axis; ++corner) {
                out[corner + (1 << axis)] = HASHED ? out[corner] ^ high : out[corner] + high;
                out[corner] = HASHED ? out[corner] ^ low : out[corner] + low;
            }
        }
        UNROLL
        for (int corner = 0; corner < CORNERS; ++corner) out[corner] &= level.mask;
    }
};

template <int D>
SHARED bool in_range(const float* point) {
    bool inside = true;
    for (int axis = 0; axis < D; ++axis) inside &= point[axis] >= 0.f && point[axis] <= 1.f;
    return inside;
}

}  // namespace nerf
