// The optimiser's step, for one entry or one quad of them. The twin is nerfcli/ops/reference.py.
#pragma once
#include "common.h"

namespace nerf {

constexpr int QUAD = 4;  // neighbouring entries that share a square, if they have no mean

struct AdamStep {
    float rate, mean_decay, square_decay, square_scale, epsilon, shrink;

    // Without a branch, so that a CPU loop over it is vectorised.
    SHARED void apply(float& value, float& gradient, float& mean, float& square) const {
        const float touched = gradient != 0.f ? 1.f : 0.f;
        mean += touched * (1.f - mean_decay) * (gradient - mean);
        square += touched * (1.f - square_decay) * (gradient * gradient - square);
        value -= shrink * value + touched * rate * mean / (sqrtf(square * square_scale) + epsilon);
        gradient = 0.f;
    }

    // Without a mean: how far a quad moves against its gradient, for each unit of that. `summed` is its squares' sum.
    SHARED float quad_rate(float summed, float& square) const {
        square += (summed != 0.f ? 1.f - square_decay : 0.f) * (summed / QUAD - square);
        return rate / (sqrtf(square * square_scale) + epsilon);
    }
};

}  // namespace nerf
