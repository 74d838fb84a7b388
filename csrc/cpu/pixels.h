// A round's pixels: drawing them, casting their rays and learning from their errors. No result depends on the threads.
#pragma once
#include "../core/drawing.h"
#include "../core/learning.h"
#include "../core/probes.h"
#include "threads.h"

namespace nerf::rounds {

// `count` groups of `each` pixels, and the slot of each group's image among `slot_count`.
struct Groups {
    const long long* slots;
    int count, each, slot_count;
};

void draw_pixels(const Threads& threads, const Images& images, const Needs& needs, const Draw& draw, const Drawn& out);
void cast_pixels(const Threads& threads, const PixelCast& pixels, int batches);
void cast_probes(const Threads& threads, const ProbeCast& probes, int batches);
void update_errors(const Threads& threads, const Groups& groups, const TileErrors& pixels, float* errors, float memory);
// The typical bias is that of every `stride`th patch. With a stride of 0, nothing is judged.
void update_trust(const Threads& threads, const Groups& groups, const PatchErrors& pixels, const Trust& trust,
                  int stride);
void update_sky(const Threads& threads, const SkyPixels& pixels, int batches, float* sums, float memory);
void fill_sky(const Threads& threads, const SkyLevel& level, float* means, unsigned char* bytes);

}  // namespace nerf::rounds
