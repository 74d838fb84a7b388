// The built-in terms on a card.
#pragma once
#include "kernel.cuh"
#include "objective.h"

namespace nerf {

struct Scoring {
    Terms terms;
    const float* loss_scale;
    float factor;
    float* errors;
    float* grad_log_gain;

    // The gradient against `rendered`, times the factor and any loss scale. `others(ray)` gives other rays' values.
    template <class Lookup>
    SHARED Rendered gradient(Index ray, const Rendered& rendered, const Lookup& others) const {
        const float scale = loss_scale ? factor * *loss_scale : factor;
        PixelLoss loss{};
        const Rendered grad = terms.gradient(ray, rendered, others, scale, loss);
        note(ray, loss);
        if (ray < terms.pixels && grad_log_gain)
            for (int channel = 0; channel < 3; ++channel)
                atomicAdd(grad_log_gain + 3 * terms.camera[ray] + channel, scale * loss.grad_log_gain[channel]);
        return grad;
    }

    SHARED void note(Index ray, const PixelLoss& loss) const {
        for (int channel = 0; ray < terms.pixels && channel < 3; ++channel) errors[3 * ray + channel] = loss.error[channel];
    }
};

}  // namespace nerf
