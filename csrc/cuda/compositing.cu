// Blending, with the distortion loss, one ray to a thread.
#include "compositing.h"
#include "kernel.cuh"

using namespace nerf;

KERNEL composite(Index count, const Index* offsets, const float* optical_depths, const float* colors,
                 const float* distances, const float* travels, float step, const float* lengths, float* color,
                 float* opacity, float* depth, float* distortion, float* surface) {
    const Index ray = thread_index();
    if (ray >= count) return;
    Blend blend;
    float sums[3] = {};
    for (Index at = offsets[ray]; at < offsets[ray + 1]; ++at) {
        const Blended sample = blended(blend.optical_depth, optical_depths[at], distances[at], travels[at]);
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
KERNEL composite_gradient(Index count, const Index* offsets, const float* optical_depths, const float* colors,
                          const float* distances, const float* travels, float step, const float* grad_color,
                          const float* grad_opacity, const float* grad_depth, const float* grad_distortion,
                          float* grad_optical_depths, float* grad_colors) {
    const Index ray = thread_index();
    if (ray >= count) return;
    BlendBackward backward{GivenRayValues{grad_color, grad_opacity, grad_depth, grad_distortion}(ray)};

    // The way back needs the optical depth in front of each sample. It waits where that sample's gradient will go.
    float* before = grad_optical_depths;
    float reached = 0.f;
    for (Index at = offsets[ray]; at < offsets[ray + 1]; ++at) {
        const Blended sample = blended(reached, optical_depths[at], distances[at], travels[at]);
        backward.include(sample);
        before[at] = reached;
        reached += sample.optical_depth;
    }
    for (Index at = offsets[ray + 1] - 1; at >= offsets[ray]; --at) {
        const Blended sample = blended(before[at], optical_depths[at], distances[at], travels[at]);
        const float gradient = backward.grad_optical_depth(sample, colors + 3 * at, step);
        grad_optical_depths[at] = optical_depths[at] > MAX_OPTICAL_DEPTH ? 0.f : gradient;
        for (int channel = 0; channel < 3; ++channel)
            grad_colors[3 * at + channel] = sample.weight * backward.grad.color[channel];
    }
}
