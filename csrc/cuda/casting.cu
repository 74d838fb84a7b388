// A round's rays. After `count`, the parameters are in the order of nerfcli/ops/pixel_calls.py.
#include "kernel.cuh"
#include "probes.h"

using namespace nerf::rounds;

// One pixel to a thread.
KERNEL cast_pixels(Index count, int camera_count, const float* poses, const float* intrinsics, const Index* lenses,
                   const float* distortion, const float* reach, int newton_steps, int slot_count, int channels,
                   Index stored, const Index* table, const unsigned char* color, const unsigned char* ignored,
                   const float* depth, int batches, Index length, float* origins, float* directions, float* nearest,
                   float* furthest, float* jitter, int seed, const float* backdrop, const float* allowed, int sky_side,
                   const unsigned char* sky, const float* gain, int groups, int each, const Index* slots,
                   const float* uv, const float* drawn_weights, float depth_unit, Index* cameras, float* colors,
                   float* alphas, float* backgrounds, float* weights, float* distances, bool* is_sky) {
    const Index pixel = thread_index();
    if (pixel >= count) return;
    const PixelCast pixels{{table, slot_count, color, channels, ignored, depth},
                           {poses, intrinsics, lenses, distortion, reach, newton_steps},
                           {origins, directions, nearest, furthest, jitter, length, seed},
                           {backdrop, allowed, sky, sky_side, gain},
                           slots,
                           uv,
                           drawn_weights,
                           groups,
                           each,
                           depth_unit,
                           {cameras, colors, alphas, backgrounds, weights, distances, is_sky}};
    pixels.cast(int(pixel) / each, int(pixel) % each);
}

// One ray, or the three of a line, to a thread.
KERNEL cast_probes(Index count, int camera_count, const float* poses, const float* intrinsics, const Index* lenses,
                   const float* distortion, const float* reach, int newton_steps, int slot_count, int channels,
                   Index stored, const Index* table, const unsigned char* color, const unsigned char* ignored,
                   const float* depth, int batches, Index length, float* origins, float* directions, float* nearest,
                   float* furthest, float* jitter, int seed, Index sight_line_count, Index clearing_count,
                   const float* sight_lines, const float* clearings, int free_space, int surface, int clearance,
                   int lines, float shortest, float longest, float noise, float shading, float max_slope) {
    const Index item = thread_index();
    if (item >= count) return;
    const ProbeCast probes{{table, slot_count, color, channels, ignored, depth},
                           {poses, intrinsics, lenses, distortion, reach, newton_steps},
                           {origins, directions, nearest, furthest, jitter, length, seed},
                           sight_lines,
                           sight_line_count,
                           clearings,
                           clearing_count,
                           free_space,
                           surface,
                           clearance,
                           lines,
                           {shortest, longest, noise, shading, max_slope}};
    probes.cast(int(item) / probes.items(), int(item) % probes.items());
}
