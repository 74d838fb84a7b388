// The built-in terms' gradients for all the rays of a step. Sums follow the rays' order, so they repeat.
#pragma once
#include "../core/objective.h"
#include "trace.h"

namespace nerf {

struct ScoreOutputs {
    RayValues<float> grad;  // null where a `Teacher` has already given them
    float *squared_error, *grad_exposed;
    float* grad_log_gain;  // is added to; null without gains
};

// One ray's gradient, times `scale`. `loss` is filled for a pixel's ray.
SHARED Rendered ray_gradient(const Terms& terms, const RayValues<const float>& rendered, const float* directions,
                             int64_t ray, float scale, PixelLoss& loss) {
    const auto geometry = [&](int64_t of) {
        return Rendered{{}, rendered.opacity[of], rendered.depth[of], rendered.distortion[of]};
    };
    Rendered own = geometry(ray);
    std::copy_n(rendered.color + 3 * ray, 3, own.color);
    const Rendered grad =
        ray < terms.pixels ? terms.pixel_gradient(ray, own, loss) : terms.probe_gradient(int(ray), directions, geometry);
    return {{scale * grad.color[0], scale * grad.color[1], scale * grad.color[2]},
            scale * grad.opacity,
            scale * grad.depth,
            scale * grad.distortion};
}

// `scale` multiplies the gradients, but not `grad_exposed`.
void score(const Threads& threads, const Terms& terms, const RayValues<const float>& rendered, const float* directions,
           int64_t count, float scale, const ScoreOutputs& out);

// Copies `count` rays, and moves the first `pixels` of them with their cameras.
void move_rays(const Threads& threads, const Poses& poses, const Index* camera, int64_t pixels, int64_t count,
               const float* origins, const float* directions, float* new_origins, float* new_directions);

void add_pose_gradients(const Threads& threads, const Index* camera, int64_t pixels, const float* directions,
                        const float* grad_origins, const float* grad_directions, float* grad_turn, float* grad_move);

}  // namespace nerf
