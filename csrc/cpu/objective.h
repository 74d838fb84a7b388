// The built-in terms' gradients for all the rays of a step. Sums follow the rays' order, so they repeat.
#pragma once
#include "../core/objective.h"
#include "trace.h"

namespace nerf {

// A step's loss, with what its rays rendered.
struct Scoring {
    Terms terms;
    GivenRayValues rendered;
    float scale;  // multiplies the gradients

    SHARED Rendered gradient(int64_t ray) const {
        // Another thread may be writing a fellow's colour.
        const auto geometry = [&](int64_t of) { return Rendered{{}, rendered.opacity[of], rendered.depth[of], 0.f}; };
        PixelLoss unused;
        return terms.gradient(ray, rendered(ray), geometry, scale, unused);
    }
};

// Fills `errors`, and adds to `grad_log_gain` unless that is null.
void pixel_errors(const Threads& threads, const Scoring& scoring, float* errors, float* grad_log_gain);

// Copies `count` rays, and moves the first `pixels` of them with their cameras.
void move_rays(const Threads& threads, const Poses& poses, const Index* camera, int64_t pixels, int64_t count,
               const float* origins, const float* directions, float* new_origins, float* new_directions);

void add_pose_gradients(const Threads& threads, const Index* camera, int64_t pixels, const float* directions,
                        const float* grad_origins, const float* grad_directions, float* grad_turn, float* grad_move);

}  // namespace nerf
