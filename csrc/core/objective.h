// The gradient of a fused step's loss, for one ray. nerfcli/training/objective.py has the terms' values and gives their
// weights, and its tests hold this to their autograd.
#pragma once
#include "compositing.h"

namespace nerf {

constexpr float MIN_OPACITY = 1e-8f, FAINT = 1e-2f;

// What else a pixel's ray gives: the render less the photograph, and the gradient of its camera's gains.
struct PixelLoss {
    float error[3], grad_log_gain[3];
};

// A step's rays, and then `Terms` of nerfcli/ops/structures.py. What a capture lacks is null.
struct Terms {
    int rays;
    int pixels;
    const float* directions;
    const Index* camera;
    const float* log_gain;
    const float* color;
    const float* alpha;
    const float* background;
    const float* weight;
    const float* distance;
    const float* opacity_weight;
    float huber_knee;
    float silhouette_weight;
    float distortion_weight;
    float depth_weight;
    int line_rays;
    float line_weight;
    float line_knee;

    // Times `scale`. `others(ray)` gives any ray's values, since a line's ray needs those of its two fellows.
    template <class Lookup>
    SHARED Rendered gradient(Index ray, const Rendered& rendered, const Lookup& others, float scale, PixelLoss& loss) const {
        Rendered grad{};
        if (ray < pixels) grad = pixel_gradient(ray, rendered, loss);
        if (ray >= rays - line_rays) grad = line_gradient(ray, others);
        if (opacity_weight) grad.opacity += opacity_weight[ray];
        return {{scale * grad.color[0], scale * grad.color[1], scale * grad.color[2]},
                scale * grad.opacity, scale * grad.depth, scale * grad.distortion};
    }

    SHARED Rendered pixel_gradient(Index ray, const Rendered& rendered, PixelLoss& loss) const {
        const float covered = alpha ? alpha[ray] : 1.f, share = weight[ray];
        Rendered grad{};
        for (int channel = 0; channel < 3; ++channel) {
            const float gain = log_gain ? expf(log_gain[3 * camera[ray] + channel]) : 1.f;
            const float exposed = rendered.color[channel] * gain, behind = background[3 * ray + channel];
            // A highlight clips, but keeps its gradient, or a colour that is wrongly too bright would stay so.
            const float recorded = log_gain ? least(1.f, exposed) : exposed;
            loss.error[channel] = recorded - color[3 * ray + channel] + (covered - rendered.opacity) * behind;
            const float slope = clamp(loss.error[channel], -huber_knee, huber_knee) * share;
            loss.grad_log_gain[channel] = slope * exposed;
            grad.color[channel] = slope * gain;
            grad.opacity -= slope * behind;
        }
        if (alpha) grad.opacity -= silhouette_weight * share * most(covered / (rendered.opacity + MIN_OPACITY) - 1.f, 0.f);
        if (distance && distance[ray] > 0.f)
            grad.depth = depth_weight * share * sign(rendered.depth - distance[ray]) / distance[ray];
        grad.distortion = distortion_weight * share;
        return grad;
    }

    template <class Lookup>
    SHARED Rendered line_gradient(Index ray, const Lookup& rendered) const {
        const Index first = ray - (ray - (rays - line_rays)) % 3;
        float distances[3], depth = 1.f, opacity = 1.f, spread = 0.f;
        UNROLL
        for (int at = 0; at < 3; ++at) {
            const Rendered fellow = rendered(first + at);
            distances[at] = (fellow.depth + FAINT) / (fellow.opacity + FAINT);
            if (first + at == ray) depth = fellow.depth + FAINT, opacity = fellow.opacity + FAINT;
            const float sum = directions[3 * first + at] + directions[3 * first + 3 + at];
            spread += sum * sum;
        }
        const float middle = distances[2] / sqrtf(spread), left = middle / distances[0], right = middle / distances[1];
        const float miss = logf(left + right);
        const float slope = line_weight * line_knee * sign(miss) / (magnitude(miss) + line_knee);
        const float grad_log_distance = ray == first + 2 ? slope : -slope * (ray == first ? left : right) / (left + right);
        return {{}, -grad_log_distance / opacity, grad_log_distance / depth, 0.f};
    }

private:
    static SHARED float sign(float value) { return float(value > 0.f) - float(value < 0.f); }
};

SHARED void cross_product(const float* a, const float* b, float* out) {
    for (int axis = 0; axis < 3; ++axis)
        out[axis] = a[(axis + 1) % 3] * b[(axis + 2) % 3] - a[(axis + 2) % 3] * b[(axis + 1) % 3];
}

// Each camera's pending correction, to first order, as `Corrections.moved` applies it to the pixels' rays. The move's
// gradient is the origin's, and the turn's is the direction crossed with its gradient.
struct Poses {
    const float* turn;
    const float* move;

    SHARED void apply(Index camera, const float* origin, const float* direction, float* new_origin,
                      float* new_direction) const {
        cross_product(turn + 3 * camera, direction, new_direction);
        for (int axis = 0; axis < 3; ++axis) {
            new_origin[axis] = origin[axis] + move[3 * camera + axis];
            new_direction[axis] += direction[axis];
        }
    }
};

}  // namespace nerf
