// The sparse Adam step, one entry to a thread. An entry that no sample touched costs one read.
#include "adam.h"
#include "kernel.cuh"

KERNEL adam_step(Index count, float* values, float* gradients, float* means, float* squares, float rate,
                 float mean_decay, float square_decay, float square_scale, float epsilon) {
    const Index index = thread_index();
    if (index >= count || gradients[index] == 0.f) return;
    float value = values[index], gradient = gradients[index], mean = means[index], square = squares[index];
    nerf::AdamStep{rate, mean_decay, square_decay, square_scale, epsilon}.apply(value, gradient, mean, square);
    values[index] = value;
    gradients[index] = gradient;
    means[index] = mean;
    squares[index] = square;
}
