// The fused op: march, encode, resample, shade and composite the standard field, and the gradient of all that.
// The twin is the composition of the stages in nerfcli/ops/staged.py.
#pragma once
#include <functional>

#include "../core/objective.h"
#include "field.h"
#include "marcher.h"

namespace nerf {

struct Shading {
    float stop_transmittance;
    int shaded_samples;
};

// The samples of a run of rays that are worth a colour. The MLPs' activations are not kept: finding them again costs
// less than their trip to memory and back.
struct Chunk {
    struct Sample : Blended {
        int ray;
    };
    Buffer<Sample> samples;
    std::vector<Buffer<float>> blocks;  // those past the last sample are spare
    Buffer<float> grad_weights;

    int block_count() const { return int((samples.size() + BLOCK - 1) / BLOCK); }
    int count_in(int block) const { return least(BLOCK, int(samples.size()) - block * BLOCK); }
    float* points(int block) { return blocks[block].data(); }
    float* directions(int block) { return points(block) + 3 * BLOCK; }
    float* features(int block) { return points(block) + 6 * BLOCK; }  // the backward pass leaves their gradient here
};

// What the backward pass needs. It is used again and again, since fresh memory costs more than filling it does.
struct Tape {
    std::vector<Chunk> chunks;
    int64_t rays = -1;
    int field_features = 0;
};

struct SampleCounts {
    int64_t shaded, evaluated;
};

// `tape` is null if no gradient will be needed. With one, `out.color` may be null, and then nothing is shaded yet.
SampleCounts trace(const Threads& threads, const Field& field, const Marching& marching, const Shading& shading,
                   const RayValues& out, float* surface, Tape* tape);

// The table's and the networks' gradients are added to, and the rays' are filled. The table's and the rays' may be
// null.
struct TraceGradients {
    float *table, *density_network, *color_network, *origins, *directions;
};

// Gives the loss's gradient against what a ray rendered. It is asked once for each ray that has samples, with the
// ray's colour, so that a loss that needs the colour can follow shading while the activations are in cache.
struct Teacher {
    int64_t rays, colored_rays;  // only the first rays' colour matters
    std::function<Rendered(int64_t ray, const float* color)> gradient;
};

void trace_backward(const Threads& threads, const Field& field, const Marching& marching, float damping_distance,
                    Tape& tape, const Teacher& teacher, const TraceGradients& out);

}  // namespace nerf
