// An MLP for one sample in one thread, in fp32. The twin is nerfcli/fields/grid_field.py.
// All threads of a warp read the same weights, so each load of four is one broadcast from the first-level cache.
// A layer's loop over strips of outputs stays rolled, which keeps the code within the instruction cache.
#pragma once
#include "half.cuh"
#include "kernel.cuh"

constexpr int STRIP = 8;

// One sample's activations or their gradients, on a tape of [strips, samples]. A warp's accesses are then contiguous.
struct Column {
    using Strip = Pack<Value, STRIP>;

    Value* tape;  // null if nothing is recorded
    Index place, samples;

    SHARED Column after(int width) const { return {tape, place + width / STRIP * samples, samples}; }
    SHARED Strip& strip() const { return reinterpret_cast<Strip*>(tape)[place]; }

    template <int WIDTH>
    SHARED void record(const float* values) const {
        if (!tape) return;
        UNROLL
        for (int first = 0; first < WIDTH; first += STRIP) after(first).strip() = Strip::of(values + first);
    }
};

// STRIP x STRIP weights of one layer, and the strips of the two tapes that their gradient is made of.
struct Tile {
    int inputs, outputs, weight, stride;
};

// The widths, of which only the last layer's first USED outputs are computed.
template <int USED, int IN, int OUT, int... REST>
struct MLP {
    static constexpr bool LAST = sizeof...(REST) == 0;
    static constexpr int INPUTS = IN, COMPUTED = LAST ? USED : OUT;

    static constexpr int recorded_inputs() {
        if constexpr (LAST) return IN;
        else return IN + MLP<USED, OUT, REST...>::recorded_inputs();
    }

    static constexpr int recorded_outputs() { return recorded_inputs() - IN + USED; }

    static SHARED void forward(const float* weights, const float* inputs, float* outputs, Column activations) {
        activations.record<IN>(inputs);
        if constexpr (LAST) {
            multiply(weights, inputs, outputs);
        } else {
            float hidden[OUT];
            multiply(weights, inputs, hidden);
            MLP<USED, OUT, REST...>::forward(weights + IN * OUT, hidden, outputs, activations.after(IN));
        }
    }

    // Gives the gradient of the first NEEDED inputs, and records that of each layer's outputs.
    template <int NEEDED, bool AFTER_RELU = false>
    static SHARED void backward(const float* weights, const float* grad_outputs, float* grad_inputs, Column activations,
                                Column gradients) {
        float grad_hidden[COMPUTED];
        if constexpr (LAST) {
            UNROLL
            for (int at = 0; at < USED; ++at) grad_hidden[at] = grad_outputs[at];
        } else {
            MLP<USED, OUT, REST...>::template backward<OUT, true>(weights + IN * OUT, grad_outputs, grad_hidden,
                                                                  activations.after(IN), gradients.after(OUT));
        }
        gradients.record<COMPUTED>(grad_hidden);
        ROLLED
        for (int first = 0; first < NEEDED; first += STRIP) {
            float sums[STRIP] = {}, inputs[STRIP];
            if constexpr (AFTER_RELU) activations.after(first).strip().to(inputs);
            UNROLL
            for (int column = 0; column < COMPUTED; column += 4) {
                UNROLL
                for (int row = 0; row < STRIP; ++row) {
                    const auto four = Pack<float, 4>::at(weights + (first + row) * OUT + column);
                    UNROLL
                    for (int at = 0; at < 4; ++at) sums[row] += four.values[at] * grad_hidden[column + at];
                }
            }
            UNROLL
            for (int row = 0; row < STRIP; ++row) grad_inputs[first + row] = AFTER_RELU && !(inputs[row] > 0.f) ? 0.f : sums[row];
        }
    }

    // Moves `tile` on to the one of this number. If there are too few, it returns how many more the number asks for.
    static SHARED int find(int number, Tile& tile) {
        constexpr int ACROSS = COMPUTED / STRIP, TILES = IN / STRIP * ACROSS;
        if (number < TILES) {
            const int row = number / ACROSS * STRIP, column = number % ACROSS * STRIP;
            tile = {tile.inputs + row, tile.outputs + column, tile.weight + row * OUT + column, OUT};
            return -1;
        }
        tile = {tile.inputs + IN, tile.outputs + COMPUTED, LAST ? 0 : tile.weight + IN * OUT, 0};
        if constexpr (LAST) return number - TILES;
        else return MLP<USED, OUT, REST...>::find(number - TILES, tile);
    }

private:
    static SHARED void multiply(const float* weights, const float* inputs, float* outputs) {
        constexpr int WIDTH = COMPUTED < STRIP ? COMPUTED : STRIP;
        ROLLED
        for (int first = 0; first < COMPUTED; first += WIDTH) {
            float sums[WIDTH] = {};
            UNROLL
            for (int input = 0; input < IN; ++input) {
                const auto row = Pack<float, WIDTH>::at(weights + input * OUT + first);
                UNROLL
                for (int at = 0; at < WIDTH; ++at) sums[at] += inputs[input] * row.values[at];
            }
            // NaN gets through the ReLU, so that the loss shows a divergence.
            UNROLL
            for (int at = 0; at < WIDTH; ++at) outputs[first + at] = LAST ? sums[at] : nerf::most(0.f, sums[at]);
        }
    }
};
