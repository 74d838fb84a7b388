// The standard field over a block. The twin is nerfcli/fields/grid_field.py.
#pragma once
#include "../core/shading.h"
#include "mlp.h"

namespace nerf {

constexpr int COLOR_ROWS = 4;  // three, and one to fill a tile

// Its activations are rows of a block: features, hidden units, geometry, harmonics, hidden units, colour.
struct Field {
    Grid grid;
    MLP density_network, color_network;

    int feature_count() const { return density_network.inputs(); }
    int color_row() const { return density_network.output_row() + color_network.output_row(); }
    int rows() const { return color_row() + COLOR_ROWS; }
    int weight_count() const { return density_network.weight_count() + color_network.weight_count(); }

    // Moves three rows of points from the cube into [0, 1], and writes features [BLOCK, feature_count] and densities.
    void find_density(float* points, int count, float* features, float* activations, float* density) const;

    // From features [BLOCK, feature_count] and three rows of directions, to the colour's rows of the activations.
    // Without directions it stops at the density, and `backward` then takes no `grad_color`.
    void shade(const float* features, const float* directions, int count, float* activations) const;

    // From the gradients of a whole block's log density and colour rows to that of its features, as
    // [levels, BLOCK, level_dim]. Adds to `grad_weights`, as MLP::backward does.
    void backward(const float* activations, const float* grad_log_density, const float* grad_color, float* grad_features,
                  float* grad_weights) const;
};

}  // namespace nerf
