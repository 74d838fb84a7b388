#include "marcher.h"

namespace nerf {

constexpr int RAYS_IN_A_PART = 256;

void count_samples(const Threads& threads, const Marching& marching, int64_t* counts) {
    threads.run_in_parts(marching.count, RAYS_IN_A_PART, [&](int64_t first, int64_t end) {
        for (int64_t ray = first; ray < end; ++ray) {
            counts[ray] = 0;
            for (Marcher marcher(marching, ray); marcher.has_next(marching.bricks); marcher.next()) ++counts[ray];
        }
    });
}

void write_samples(const Threads& threads, const Marching& marching, const int64_t* offsets, const PackedSamples& out) {
    threads.run_in_parts(marching.count, RAYS_IN_A_PART, [&](int64_t first, int64_t end) {
        for (int64_t ray = first; ray < end; ++ray) {
            Marcher marcher(marching, ray);
            for (int64_t sample = offsets[ray]; sample < offsets[ray + 1]; ++sample) {
                // The compiler may round this copy of the test differently from the one that counted.
                const float step =
                    float(marcher.has_next(marching.bricks) ? marcher.next().number : marcher.stepping.end - 1);
                out.ray[sample] = ray;
                out.distance[sample] = marcher.stepping.distance(step, out.length[sample]);
                out.travel[sample] = step * marching.step;
                marcher.stepping.point(out.distance[sample], out.points + 3 * sample);
            }
        }
    });
}

}  // namespace nerf
