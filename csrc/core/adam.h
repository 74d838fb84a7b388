// One entry's Adam step. The twin is nerfcli/ops/reference.py.
#pragma once
#include "common.h"

namespace nerf {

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
};

}  // namespace nerf
