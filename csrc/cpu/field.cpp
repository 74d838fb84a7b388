#include "field.h"

namespace nerf {
namespace {

void store_harmonics(const float* directions, float* out) {
    Floats terms[HARMONICS];
    spherical_harmonics(load(directions), load(directions + BLOCK), load(directions + 2 * BLOCK), terms);
    for (int term = 0; term < HARMONICS; ++term) store(out + term * BLOCK, terms[term]);
}

}  // namespace

void Field::find_density(float* points, int count, float* features, float* activations, float* density) const {
    const int columns = round_up(count, LANES), width = feature_count();
    for (int axis = 0; axis < 3; ++axis)
        for (float* at = points + axis * BLOCK; at < points + axis * BLOCK + columns; at += LANES)
            store(at, clamp(load(at) * 0.5f + 0.5f, 0.f, 1.f));
    const int whole = grid.features() < width ? 0 : count;
    std::fill(features + whole * width, features + columns * width, 0.f);
    with_level_dim(grid, [&](auto c) {
        if (grid.halves)
            encode_block<3, c()>(grid, grid.halves, points, count, features, width);
        else
            encode_block<3, c()>(grid, grid.table, points, count, features, width);
    });
    transpose(features, width, columns, width, activations, BLOCK);
    density_network.forward(activations, count, 1);
    const float* logarithm = activations + density_network.output_row() * BLOCK;
    for (int first = 0; first < columns; first += LANES)
        store(density + first,
              exp(least(splat<Floats>(MAX_LOG_DENSITY), load(logarithm + first) + LOG_DENSITY_SHIFT)));
}

void Field::shade(const float* features, const float* directions, int count, float* activations) const {
    const int columns = round_up(count, LANES);
    transpose(features, feature_count(), columns, feature_count(), activations, BLOCK);
    density_network.forward(activations, count, directions ? GEOMETRY : 1);
    if (!directions) return;
    float *geometry = activations + density_network.output_row() * BLOCK, *color = activations + color_row() * BLOCK;
    for (int first = 0; first < columns; first += LANES)
        store_harmonics(directions + first, geometry + GEOMETRY * BLOCK + first);
    color_network.forward(geometry, count, COLOR_ROWS);
    for (int channel = 0; channel < 3; ++channel)
        for (float* at = color + channel * BLOCK; at < color + channel * BLOCK + columns; at += LANES)
            store(at, 1.f / (1.f + exp(-load(at))));
}

void Field::backward(const float* activations, const float* grad_log_density, const float* grad_color, float* grad_features,
                     float* grad_weights) const {
    alignas(64) float grad_logits[COLOR_ROWS * BLOCK] = {}, grad_geometry[GEOMETRY * BLOCK], grad_rows[MAX_WIDTH * BLOCK];
    if (grad_color) {
        const float* color = activations + color_row() * BLOCK;
        for (int at = 0; at < 3 * BLOCK; ++at) grad_logits[at] = grad_color[at] * color[at] * (1.f - color[at]);
        color_network.backward(activations + density_network.output_row() * BLOCK, grad_logits, grad_geometry, GEOMETRY,
                               grad_weights + density_network.weight_count());
    } else {
        std::fill_n(grad_geometry, GEOMETRY * BLOCK, 0.f);
    }
    for (int sample = 0; sample < BLOCK; ++sample) grad_geometry[sample] += grad_log_density[sample];
    density_network.backward(activations, grad_geometry, grad_rows, round_up(grid.features(), 4), grad_weights);
    with_level_dim(grid, [&](auto c) {
        for (int row = 0; row < grid.features(); row += c()) {
            float* __restrict out = grad_features + row * BLOCK;
            for (int sample = 0; sample < BLOCK; ++sample)
                for (int feature = 0; feature < c(); ++feature)
                    out[sample * c() + feature] = grad_rows[(row + feature) * BLOCK + sample];
        }
    });
}

}  // namespace nerf
