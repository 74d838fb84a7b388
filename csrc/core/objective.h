// The gradient of every built-in term of the loss, for one ray. nerfcli/training/objective.py has the terms' values,
// and its tests hold this to their autograd.
#pragma once
#include "common.h"

namespace nerf {

constexpr float HUBER_KNEE = 0.5f, SILHOUETTE_WEIGHT = 0.01f, MIN_OPACITY = 1e-8f;
constexpr float SKY_WEIGHT = 5e-4f, FLAT_KNEE = 0.03f, FAINT = 1e-2f;

// What a ray rendered, or the loss's gradient against that.
struct Rendered {
    float color[3], opacity, depth, distortion;
};

// What else a pixel's ray gives. `grad_color` is against the colour at the photograph's exposure.
struct PixelLoss {
    float squared_error, grad_color[3], grad_log_gain[3];
};

// The rays that serve one term, and the weight of each.
struct Probes {
    int first;
    int end;
    float weight;

    SHARED bool has(int ray) const { return first <= ray && ray < end; }
};

// `Terms` of nerfcli/ops/structures.py. The first rays are the pixels'. What a capture lacks is null.
struct Terms {
    int pixels;
    const float* color;
    const float* alpha;
    const float* background;
    const float* weight;
    const float* distance;
    const bool* is_sky;
    const Index* camera;
    const float* log_gain;
    float distortion_weight;
    float depth_weight;
    Probes free_space;
    Probes surface;
    Probes clearance;
    Probes flatness;

    SHARED Rendered pixel_gradient(Index ray, const Rendered& rendered, PixelLoss& loss) const {
        const float covered = alpha ? alpha[ray] : 1.f, share = weight[ray];
        Rendered grad{};
        loss.squared_error = 0.f;
        for (int channel = 0; channel < 3; ++channel) {
            const float gain = log_gain ? expf(log_gain[3 * camera[ray] + channel]) : 1.f;
            const float exposed = rendered.color[channel] * gain, behind = background[3 * ray + channel];
            // A highlight clips, but keeps its gradient, or a colour that is wrongly too bright would stay so.
            const float recorded = log_gain ? least(1.f, exposed) : exposed;
            const float error = recorded - color[3 * ray + channel] + (covered - rendered.opacity) * behind;
            const float slope = clamp(error, -HUBER_KNEE, HUBER_KNEE) * share;
            loss.squared_error += error * error * (1.f / 3.f);
            loss.grad_color[channel] = slope;
            loss.grad_log_gain[channel] = slope * exposed;
            grad.color[channel] = slope * gain;
            grad.opacity -= slope * behind;
        }
        if (alpha) grad.opacity -= SILHOUETTE_WEIGHT * share * most(covered / (rendered.opacity + MIN_OPACITY) - 1.f, 0.f);
        if (is_sky && is_sky[ray]) grad.opacity += SKY_WEIGHT * share;
        if (distance && distance[ray] > 0.f)
            grad.depth = depth_weight * share * sign(rendered.depth - distance[ray]) / distance[ray];
        grad.distortion = distortion_weight * share;
        return grad;
    }

    // The first of the three rays of `flatness` that this one belongs with.
    SHARED int triple_of(int ray) const { return ray - (ray - flatness.first) % 3; }

    // `rendered(ray)` gives any ray's values, since a ray of `flatness` needs those of its two fellows.
    template <class Lookup>
    SHARED Rendered probe_gradient(int ray, const float* directions, const Lookup& rendered) const {
        Rendered grad{};
        if (free_space.has(ray)) grad.opacity = free_space.weight;
        if (surface.has(ray)) grad.opacity = -surface.weight;
        if (clearance.has(ray)) grad.opacity = clearance.weight;
        if (!flatness.has(ray)) return grad;

        const int first = triple_of(ray);
        float distances[3], depth = 1.f, opacity = 1.f, spread = 0.f;
        UNROLL
        for (int at = 0; at < 3; ++at) {
            const Rendered fellow = rendered(first + at);
            distances[at] = (fellow.depth + FAINT) / (fellow.opacity + FAINT);
            if (first + at == ray) depth = fellow.depth + FAINT, opacity = fellow.opacity + FAINT;
            const float sum = directions[3 * Index(first) + at] + directions[3 * Index(first) + 3 + at];
            spread += sum * sum;
        }
        const float middle = distances[2] / sqrtf(spread), left = middle / distances[0], right = middle / distances[1];
        const float miss = logf(left + right);
        const float slope = flatness.weight * FLAT_KNEE * sign(miss) / (magnitude(miss) + FLAT_KNEE);
        const float grad_log_distance = ray == first + 2 ? slope : -slope * (ray == first ? left : right) / (left + right);
        grad.depth = grad_log_distance / depth;
        grad.opacity = -grad_log_distance / opacity;
        return grad;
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
