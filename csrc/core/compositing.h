// Resampling and blending along one ray. The twin is nerfcli/ops/reference.py.
#pragma once
#include "common.h"

namespace nerf {

constexpr float MAX_OPTICAL_DEPTH = 30.f;
constexpr float HALF_OPAQUE = 0.69314718f;

// What a ray rendered, or the loss's gradient against that.
struct Rendered {
    float color[3], opacity, depth, distortion;
};

// What the rays rendered, or the gradients against that. Of those that are read, any may be null.
struct RayValues {
    float* color;
    float* opacity;
    float* depth;
    float* distortion;

    SHARED void write(Index ray, const Rendered& values) const {
        for (int channel = 0; channel < 3; ++channel) color[3 * ray + channel] = values.color[channel];
        opacity[ray] = values.opacity;
        depth[ray] = values.depth;
        distortion[ray] = values.distortion;
    }
};

struct GivenRayValues {
    const float* color;
    const float* opacity;
    const float* depth;
    const float* distortion;

    SHARED Rendered operator()(Index ray) const {
        const auto given = [](const float* values, Index at) { return values ? values[at] : 0.f; };
        return {{given(color, 3 * ray), given(color, 3 * ray + 1), given(color, 3 * ray + 2)},
                given(opacity, ray), given(depth, ray), given(distortion, ray)};
    }
};

// Marks spread evenly over a ray's opacity. A sample gets a colour if one falls in its share.
struct Marks {
    float count, per_opacity, phase;

    SHARED Marks(float opacity, int shaded_samples, float offset)
        : count(ceilf(opacity * shaded_samples)), per_opacity(opacity > 0.f ? count / opacity : 0.f), phase(offset) {}

    SHARED float passed(float opacity) const { return least(ceilf(opacity * per_opacity - phase), count); }
};

struct Blended {
    float optical_depth;
    float weight;
    float behind;  // the share of light that gets past the sample
    float distance;
    float travel;
};

// `before` is the optical depth in front of the sample. NaN gets through the cap, so that the loss shows a divergence.
SHARED Blended blended(float before, float optical_depth, float distance, float travel) {
    optical_depth = least(MAX_OPTICAL_DEPTH, optical_depth);
    return {optical_depth, -expf(-before) * expm1f(-optical_depth), expf(-before - optical_depth), distance, travel};
}

// All of a ray's outputs but its colour, front to back.
struct Blend {
    float optical_depth = 0.f, opacity = 0.f, depth = 0.f, distortion = 0.f, surface = 0.f, travel = 0.f;

    SHARED void add(const Blended& sample, float length, float step) {
        if (optical_depth < HALF_OPAQUE && optical_depth + sample.optical_depth >= HALF_OPAQUE)
            surface = sample.distance + ((HALF_OPAQUE - optical_depth) / sample.optical_depth - 0.5f) * length;
        distortion += sample.weight * (2.f * (sample.travel * opacity - travel) + sample.weight * (step / 3.f));
        optical_depth += sample.optical_depth;
        opacity += sample.weight;
        depth += sample.weight * sample.distance;
        travel += sample.weight * sample.travel;
    }
};

// The gradient of a blend, back to front. Set `grad`, and `include` every sample, before the last sample's turn.
struct BlendBackward {
    Rendered grad;
    float weight_balance = 0.f, travel_balance = 0.f;  // sums over the samples in front, less those behind
    float later = 0.f;

    SHARED void include(const Blended& sample) {
        weight_balance += sample.weight;
        travel_balance += sample.weight * sample.travel;
    }

    SHARED float grad_optical_depth(const Blended& sample, const float* color, float step) {
        const float gaps = sample.travel * weight_balance - travel_balance;
        const float grad_weight = grad.color[0] * color[0] + grad.color[1] * color[1] + grad.color[2] * color[2] + grad.opacity +
                                grad.depth * sample.distance +
                                2.f * grad.distortion * (gaps + sample.weight * (step / 3.f));
        const float gradient = sample.behind * grad_weight - later;
        later += sample.weight * grad_weight;
        weight_balance -= 2.f * sample.weight;
        travel_balance -= 2.f * sample.weight * sample.travel;
        return gradient;
    }
};

}  // namespace nerf
