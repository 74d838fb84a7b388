// Layers without biases, with ReLU between them, over a block. The twin is nerfcli/fields/grid_field.py.
// A network's activations are consecutive rows of the block: its inputs, each hidden layer, then its outputs.
#pragma once
#include "encoder.h"

namespace nerf {

constexpr int MAX_WIDTH = 256;

class MLP {
public:
    // Only the first `outputs` of the last layer are computed.
    MLP(const float* weights, const std::vector<int>& widths, int outputs);

    int inputs() const { return layers.front().inputs; }
    int output_row() const { return layers.back().row + layers.back().inputs; }
    int weight_count() const {
        return layers.back().first_weight + layers.back().inputs * layers.back().stored_outputs;
    }

    // Computes the first `outputs`, which is 1 or a multiple of 4.
    void forward(float* rows, int count, int outputs) const;

    // Takes the gradient of a whole block's outputs, and gives that of its first `inputs`.
    // Adds to `grad_weights`, where each layer's matrix is transposed.
    void backward(const float* rows, const float* grad_outputs, float* grad_inputs, int inputs, float* grad_weights) const;

    // Adds gradients from `backward` to those that are laid out as the weights are.
    void collect(const float* transposed, float* grad_weights) const;

private:
    struct Layer {
        int inputs, outputs, stored_outputs, row, first_weight;
        Buffer<float> by_output, by_input;  // words [outputs, inputs] and [inputs, outputs]
    };
    std::vector<Layer> layers;
};

}  // namespace nerf
