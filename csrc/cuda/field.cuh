// The standard field for one sample. The twin is nerfcli/fields/grid_field.py.
#pragma once
#include "grid.h"
#include "mlp.cuh"
#include "shading.h"

namespace nerf {

using DensityAlone = MLP<1, DENSITY_WIDTHS>;
using DensityMLP = MLP<GEOMETRY, DENSITY_WIDTHS>;
using ColorMLP = MLP<STRIP, COLOR_WIDTHS>;

constexpr int FEATURES = DensityMLP::INPUTS;

// All but the table, which is in half precision for some kernels.
struct FieldWeights {
    const Level* levels;
    int level_count;
    float shift;
    int smooth;
    const Aligned* density_network;
    const Aligned* color_network;

    SHARED Cell<3> cell(const float* point, const Level& level) const {
        float unit[3];
        for (int axis = 0; axis < 3; ++axis) unit[axis] = clamp(point[axis] * 0.5f + 0.5f, 0.f, 1.f);
        return {unit, level, shift, smooth != 0};
    }

    // Calls `visit(level, cell, values)` with the rows of the corners around a point of the cube.
    template <class Entry, class Visit>
    SHARED void each_level(const Entry* table, const float* point, const Visit& visit) const {
        ROLLED
        for (int number = 0; number < level_count; ++number) {
            const Level level = levels[number];
            const Cell<3> around = cell(point, level);
            unsigned rows[8];
            float values[8][LEVEL_DIM];
            around.rows(level, rows);
            UNROLL
            for (int corner = 0; corner < 8; ++corner)
                Pack<Entry, LEVEL_DIM>::at(table + (Index(level.first) + rows[corner]) * LEVEL_DIM).to(values[corner]);
            visit(number, around, values);
        }
    }

    template <class Entry>
    SHARED void encode(const Entry* table, const float* point, float* features) const {
        for (int at = level_count * LEVEL_DIM; at < FEATURES; ++at) features[at] = 0.f;
        each_level(table, point, [&](int level, const Cell<3>& around, const float(*values)[LEVEL_DIM]) {
            float weights[8];
            around.weights(1.f, weights);
            UNROLL
            for (int feature = 0; feature < LEVEL_DIM; ++feature) {
                float sum = 0.f;
                UNROLL
                for (int corner = 0; corner < 8; ++corner) sum += weights[corner] * values[corner][feature];
                features[level * LEVEL_DIM + feature] = sum;
            }
        });
    }

    template <class Entry>
    SHARED float density(const Entry* table, const float* point) const {
        float features[FEATURES], logarithm;
        encode(table, point, features);
        DensityAlone::forward(density_network, features, &logarithm, {});
        return expf(least(MAX_LOG_DENSITY, logarithm + LOG_DENSITY_SHIFT));
    }

    SHARED void shade(const Value* table, const float* point, const float* direction, float* color,
                      Column activations) const {
        float features[FEATURES], inputs[GEOMETRY + HARMONICS], logits[STRIP];
        encode(table, point, features);
        DensityMLP::forward(density_network, features, inputs, activations);
        spherical_harmonics(direction[0], direction[1], direction[2], inputs + GEOMETRY);
        ColorMLP::forward(color_network, inputs, logits, activations.after(DensityMLP::recorded_inputs()));
        for (int channel = 0; channel < 3; ++channel) color[channel] = 1.f / (1.f + expf(-logits[channel]));
    }

    SHARED void backward(const float* color, const float* grad_color, float grad_log_density, float* grad_features,
                         Column activations, Column gradients) const {
        float grad_logits[STRIP] = {}, grad_geometry[GEOMETRY];
        for (int channel = 0; channel < 3; ++channel)
            grad_logits[channel] = grad_color[channel] * color[channel] * (1.f - color[channel]);
        ColorMLP::backward<GEOMETRY>(color_network, grad_logits, grad_geometry,
                                     activations.after(DensityMLP::recorded_inputs()),
                                     gradients.after(DensityMLP::recorded_outputs()));
        grad_geometry[0] += grad_log_density;
        DensityMLP::backward<FEATURES>(density_network, grad_geometry, grad_features, activations, gradients);
    }

    SHARED void point_gradient(const Value* table, const float* point, const float* grad_features, float* out) const {
        float sums[3] = {};
        each_level(table, point, [&](int level, const Cell<3>& around, const float(*values)[LEVEL_DIM]) {
            float products[8] = {};
            UNROLL
            for (int corner = 0; corner < 8; ++corner) {
                UNROLL
                for (int feature = 0; feature < LEVEL_DIM; ++feature)
                    products[corner] += grad_features[level * LEVEL_DIM + feature] * values[corner][feature];
            }
            UNROLL
            for (int axis = 0; axis < 3; ++axis) sums[axis] += around.derivative(products, axis);
        });
        for (int axis = 0; axis < 3; ++axis) out[axis] = 0.5f * sums[axis];  // the grid's range is half of the cube's
    }
};

}  // namespace nerf
