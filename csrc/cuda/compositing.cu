// Blending, with the distortion loss, one ray to a thread.
#include "compositing.h"
#include "kernel.cuh"

using namespace nerf;

// `before` is the thickness in front of the sample. NaN gets through the cap, so that the loss shows a divergence.
SHARED Blended blended(float before, float thickness, float distance, float travel) {
    thickness = least(OPAQUE_THICKNESS, thickness);
    return {thickness, -expf(-before) * expm1f(-thickness), expf(-before - thickness), distance, travel};
}

KERNEL composite(Index count, const Index* offsets, const float* thicknesses, const float* colors,
                 const float* distances, const float* travels, float step, const float* lengths, float* color,
                 float* opacity, float* depth, float* distortion, float* surface) {
    const Index ray = thread_index();
    if (ray >= count) return;
    Blend blend;
    float sums[3] = {};
    for (Index at = offsets[ray]; at < offsets[ray + 1]; ++at) {
        const Blended sample = blended(blend.thickness, thicknesses[at], distances[at], travels[at]);
        blend.add(sample, lengths[at], step);
        for (int channel = 0; channel < 3; ++channel) sums[channel] += sample.weight * colors[3 * at + channel];
    }
    for (int channel = 0; channel < 3; ++channel) color[3 * ray + channel] = sums[channel];
    opacity[ray] = blend.opacity;
    depth[ray] = blend.depth;
    distortion[ray] = blend.distortion;
    surface[ray] = blend.surface;
}

// An output that the loss does not use has a null gradient.
KERNEL composite_gradient(Index count, const Index* offsets, const float* thicknesses, const float* colors,
                          const float* distances, const float* travels, float step, const float* by_color,
                          const float* by_opacity, const float* by_depth, const float* by_distortion,
                          float* by_thicknesses, float* by_colors) {
    const Index ray = thread_index();
    if (ray >= count) return;
    BlendBackward backward;
    for (int channel = 0; channel < 3; ++channel)
        backward.by_color[channel] = by_color ? by_color[3 * ray + channel] : 0.f;
    backward.by_opacity = by_opacity ? by_opacity[ray] : 0.f;
    backward.by_depth = by_depth ? by_depth[ray] : 0.f;
    backward.by_distortion = by_distortion ? by_distortion[ray] : 0.f;

    // The way back needs the thickness in front of each sample. It waits where that sample's gradient will go.
    float* before = by_thicknesses;
    float reached = 0.f;
    for (Index at = offsets[ray]; at < offsets[ray + 1]; ++at) {
        const Blended sample = blended(reached, thicknesses[at], distances[at], travels[at]);
        backward.include(sample);
        before[at] = reached;
        reached += sample.thickness;
    }
    for (Index at = offsets[ray + 1] - 1; at >= offsets[ray]; --at) {
        const Blended sample = blended(before[at], thicknesses[at], distances[at], travels[at]);
        const float gradient = backward.by_thickness(sample, colors + 3 * at, step);
        by_thicknesses[at] = thicknesses[at] > OPAQUE_THICKNESS ? 0.f : gradient;
        for (int channel = 0; channel < 3; ++channel)
            by_colors[3 * at + channel] = sample.weight * backward.by_color[channel];
    }
}
