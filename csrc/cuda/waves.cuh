// Rays that stop where they turn opaque, in buffers of a fixed size. The twins are in nerfcli/ops/reference.py.
#pragma once
#include "compositing.h"
#include "marching.h"
#include "objective.h"
#include "team.cuh"

namespace nerf {

constexpr int NONE = -1, DROPPED = -2;

// They start at zero and stay on the device. `waves` and `shaded` count what was asked for, whether or not it fitted.
struct Counts {
    Index rays, waves, evaluated, shaded, kept;
};

// The densities that a team found at once.
struct alignas(16) Wave {
    float steps[TEAM], optical_depths[TEAM];
    int used, next;
};

// A ray's list of waves, and then its run of shaded samples. A ray that finds no room for either is DROPPED whole.
struct alignas(16) Path {
    int wave;
    float optical_depth;
    int first, samples;
};

struct alignas(16) Sample {
    float point[3], distance, length, travel, optical_depth;
    int ray;
};

// A sample's colour, or the gradients of its colour and of its log density.
struct alignas(16) Shade {
    float color[3], log_density;
};

static_assert(sizeof(Wave) == 48 && sizeof(Path) == 16 && sizeof(Sample) == 32 && sizeof(Shade) == 16,
              "nerfcli/ops/cuda/fused.py allocates these");

SHARED Sample sample_at(const Stepping& stepping, float step) {
    Sample sample{};
    sample.distance = stepping.distance(step, sample.length);
    stepping.point(sample.distance, sample.point);
    return sample;
}

// A team's place along its ray. When that ray is finished, it takes the next one that no team has had.
struct Marcher {
    Stepping stepping{};
    Index ray = 0;
    int number = 0, last_wave = NONE;
    float optical_depth = 0.f;
    bool out_of_rays = false;

    // Finds up to TEAM occupied steps of one ray, and returns how many. None means that no ray is left.
    SHARED int search(const Marching& marching, Path* paths, Counts* counts, int* steps) {
        int found = 0;
        for (bool searching = !out_of_rays; Team::any(searching);
             searching = !out_of_rays && found < TEAM && (number < stepping.end || !found)) {
            const bool finished = searching && number >= stepping.end;
            const Index next = Team::from_leader([&] { return finished ? fetch_add(&counts->rays, 1) : Index(0); });
            if (finished) begin(marching, paths, next);
            searching &= !out_of_rays;
            int skips[TEAM];
            Team::gather(skips, [&](int member) { return searching ? skip(marching.bricks, number + member) : 1; });
            if (!searching) continue;
            int resume = number + TEAM;
            UNROLL
            for (int member = 0; member < TEAM; ++member) {
                if (found == TEAM) continue;
                if (!skips[member]) steps[found++] = number + member;
                resume = found == TEAM ? number + member + 1 : most(resume, number + member + skips[member]);
            }
            number = resume;
        }
        return found;
    }

    // Takes the steps up to the one that makes the ray opaque.
    SHARED void absorb(const int* steps, const float* optical_depths, int found, float stop, Path* paths, Wave* waves,
                       Index capacity, Counts* counts) {
        Wave wave{{}, {}, 0, NONE};
        UNROLL
        for (int at = 0; at < TEAM; ++at) {
            if (at >= found || optical_depth >= stop) continue;
            wave.steps[at] = float(steps[at]);
            // NaN counts as opaque, so that the sample is kept and the loss shows the divergence.
            optical_depth += wave.optical_depths[at] = least(optical_depths[at], MAX_OPTICAL_DEPTH);
            wave.used = at + 1;
        }
        if (optical_depth >= stop) number = stepping.end;
        if (!Team::leads()) return;
        const Index place = fetch_add(&counts->waves, 1);
        if (place >= capacity) {  // as all later places will be
            paths[ray].wave = DROPPED;
            return;
        }
        waves[place] = wave;
        (last_wave == NONE ? paths[ray].wave : waves[last_wave].next) = int(place);
        paths[ray].optical_depth = optical_depth;
        last_wave = int(place);
    }

private:
    SHARED void begin(const Marching& marching, Path* paths, Index next) {
        out_of_rays = next >= marching.count;
        if (out_of_rays) return;
        stepping = marching.stepping(ray = next);
        number = stepping.first;
        last_wave = NONE;
        optical_depth = 0.f;
        if (Team::leads()) paths[ray] = {NONE, 0.f, 0, 0};
    }

    // 0 if the step is in an occupied cell, and otherwise how many steps may be passed over.
    SHARED int skip(const Bricks& bricks, int step) const {
        if (step >= stepping.end) return 1;
        const unsigned cell = bricks.cell(sample_at(stepping, float(step)).point);
        return bricks.occupied(cell) ? 0 : most(1, stepping.empty_steps(step, bricks.empty_bricks(cell)));
    }
};

// Calls `keep(number, step, optical_depth)` for each sample that a mark falls in, and returns how many there are. Each
// stands in for those dropped before it, and the last for those after it too.
template <class Keep>
SHARED int each_survivor(const Path& path, const Wave* waves, int shaded_samples, float phase, const Keep& keep) {
    const Marks marks(-expm1f(-path.optical_depth), shaded_samples, phase);
    float reached = 0.f, unclaimed = 0.f, passed = marks.passed(0.f), held = 0.f, held_step = 0.f;
    int kept = 0;
    for (int number = path.wave; number >= 0; number = waves[number].next) {
        const Wave& wave = waves[number];
        for (int at = 0; at < wave.used; ++at) {
            reached += wave.optical_depths[at];
            unclaimed += wave.optical_depths[at];
            const float now = marks.passed(-expm1f(-reached));
            if (shaded_samples && now <= passed) continue;
            if (kept) keep(kept - 1, held_step, held);
            ++kept;
            held = unclaimed, held_step = wave.steps[at];
            unclaimed = 0.f, passed = now;
        }
    }
    if (kept) keep(kept - 1, held_step, held + unclaimed);
    return kept;
}

// The shaded samples of all the rays.
struct Shaded {
    const Path* paths;
    const Sample* samples;
    const Shade* shades;
    float step;

    SHARED bool dropped(Index ray) const { return paths[ray].wave == DROPPED; }

    SHARED Rendered blend(Index ray, float& surface) const {
        const Path path = paths[ray];
        Blend blend;
        float sums[3] = {};
        for (int at = path.first; at < path.first + path.samples; ++at) {
            const Blended sample = blended_at(at, blend.optical_depth);
            blend.add(sample, samples[at].length, step);
            for (int channel = 0; channel < 3; ++channel) sums[channel] += sample.weight * shades[at].color[channel];
        }
        surface = blend.surface;
        return {{sums[0], sums[1], sums[2]}, blend.opacity, blend.depth, blend.distortion};
    }

    // With near-camera gradient scaling (Philip and Deschaintre 2023) within `damping_distance`.
    SHARED void blend_backward(Index ray, const Rendered& grad, float damping_distance, Shade* grad_shades) const {
        const Path path = paths[ray];
        BlendBackward backward{grad};
        // The way back needs the optical depth in front of each sample. It waits where that sample's gradient will go.
        float reached = 0.f;
        for (int at = path.first; at < path.first + path.samples; ++at) {
            const Blended sample = blended_at(at, reached);
            backward.include(sample);
            grad_shades[at].log_density = reached;
            reached += sample.optical_depth;
        }
        for (int at = path.first + path.samples - 1; at >= path.first; --at) {
            const Blended sample = blended_at(at, grad_shades[at].log_density);
            const float nearness = sample.distance < damping_distance ? sample.distance / damping_distance : 1.f;
            const float damping = nearness * nearness, share = damping * sample.weight;
            grad_shades[at] = {
                {share * grad.color[0], share * grad.color[1], share * grad.color[2]},
                damping * sample.optical_depth * backward.grad_optical_depth(sample, shades[at].color, step)};
        }
    }

private:
    SHARED Blended blended_at(int at, float before) const {
        return blended(before, samples[at].optical_depth, samples[at].distance, samples[at].travel);
    }
};

}  // namespace nerf
