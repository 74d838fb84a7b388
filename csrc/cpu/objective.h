// The built-in terms' gradients for all the rays of a step. Sums follow the rays' order, so they repeat.
#pragma once
#include "../core/objective.h"
#include "trace.h"

namespace nerf {

struct ScoreOutputs {
    RayValues<float> grad;
    float *squared_error, *grad_exposed;
    float* grad_log_gain;  // is added to; null without gains
};

// `scale` multiplies the gradients, but not `grad_exposed`.
void score(const Threads& threads, const Terms& terms, const RayValues<const float>& rendered, const float* directions,
           int64_t count, float scale, const ScoreOutputs& out);

// Copies `count` rays, and moves the first `pixels` of them with their cameras.
void move_rays(const Threads& threads, const Poses& poses, const Index* camera, int64_t pixels, int64_t count,
               const float* origins, const float* directions, float* new_origins, float* new_directions);

void add_pose_gradients(const Threads& threads, const Index* camera, int64_t pixels, const float* directions,
                        const float* grad_origins, const float* grad_directions, float* grad_turn, float* grad_move);

}  // namespace nerf
