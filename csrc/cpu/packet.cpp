#include "packet.h"

#include "../core/compositing.h"

namespace nerf {
namespace {

constexpr int MAX_STEPS_IN_A_WAVE = 32;

// Few where the ray may be about to end, since the samples behind that are wasted.
int steps_in_wave(const Packet::Ray& ray, int live_rays) {
    const int wanted = ray.last_optical_depth > 0.5f ? 1 : ray.last_optical_depth > 0.02f ? 2 : 3 + ray.samples / 8;
    return least(most(wanted, 2 * LANES / live_rays), MAX_STEPS_IN_A_WAVE);
}

// Keeps, in order, the rays that have another occupied step, and returns their number. Each test of a ray waits for its
// last, so the rays take turns, and the processor works on several at once.
int keep_unfinished(Packet::Ray** rays, int count, const Bricks& bricks) {
    Marcher* searching[Packet::RAYS];
    int left = 0;
    for (int at = 0; at < count; ++at) left += (searching[left] = &rays[at]->marcher)->is_searching();
    while (const int before = std::exchange(left, 0)) {
        for (int at = 0; at < before; ++at) searching[at]->locate(bricks);
        for (int at = 0; at < before; ++at) {
            searching[at]->test(bricks);
            left += (searching[left] = searching[at])->is_searching();
        }
    }
    int kept = 0;
    for (int at = 0; at < count; ++at) kept += (rays[kept] = rays[at])->marcher.has_next(bricks);
    return kept;
}

}  // namespace

void Packet::fill(const Marching& marching, int64_t& next, int64_t end) {
    for (ray_count = 0; ray_count < RAYS && next < end;) {
        Ray* taken[RAYS];
        const int count = int(least<int64_t>(RAYS - ray_count, end - next));
        for (int at = 0; at < count; ++at, ++next)
            taken[at] = new (rays + ray_count + at) Ray{Marcher(marching, next), next};
        const int kept = keep_unfinished(taken, count, marching.bricks);
        for (int at = 0; at < kept; ++at, ++ray_count)
            if (taken[at] != rays + ray_count) rays[ray_count] = *taken[at];
    }
}

void Packet::march(const Field& field, const Marching& marching, float stop_optical_depth, int64_t& next, int64_t end) {
    fill(marching, next, end);
    Ray* live[RAYS];
    for (int at = 0; at < ray_count; ++at) live[at] = rays + at;
    width = field.feature_count();
    activations.resize(field.rows() * BLOCK);
    sample_count = 0;
    evaluated = 0;
    for (int live_count = ray_count; live_count;) {
        const int first = sample_count;
        make_room(live_count * MAX_STEPS_IN_A_WAVE);
        for (int at = 0; at < live_count; ++at)
            advance(*live[at], marching.bricks, steps_in_wave(*live[at], live_count));
        evaluate(field, first, marching.step);
        int still_live = 0;
        for (int at = 0; at < live_count; ++at) {
            Ray& ray = *live[at];
            absorb(ray, stop_optical_depth);
            live[still_live] = &ray;
            still_live += ray.optical_depth < stop_optical_depth;
        }
        live_count = keep_unfinished(live, still_live, marching.bricks);
    }
}

void Packet::make_room(int more) {
    const size_t room = round_up(sample_count + more, BLOCK);
    if (samples.size() >= room && all_features.size() >= room * width) return;
    samples.resize(room);
    points.resize(3 * room);
    all_features.resize(room * width);
    optical_depth.resize(room);
    opacity.resize(room);
}

inline void Packet::advance(Ray& ray, const Bricks& bricks, int steps) {
    ray.wave_begin = sample_count;
    int number = sample_count;
    do {
        const Marcher::Step step = ray.marcher.next();
        Sample& sample = samples[number];
        sample.step = float(step.number);
        sample.distance = step.distance;
        sample.length = step.length;
        for (int axis = 0; axis < 3; ++axis) points[place(number, axis)] = step.point[axis];
        sample.next = ++number;
    } while (--steps && ray.marcher.has_next(bricks));
    ray.wave_end = sample_count = number;
}

void Packet::evaluate(const Field& field, int first, float step) {
    for (int block = first; block < sample_count; block += BLOCK) {
        const int count = least(BLOCK, sample_count - block);
        field.find_density(&points[place(block, 0)], count, &all_features[size_t(block) * width], activations.data(),
                           &optical_depth[block]);
        for (int at = block; at < block + count; at += LANES) {
            const Floats thick = least(splat<Floats>(MAX_OPTICAL_DEPTH), load(&optical_depth[at]) * step);
            store(&optical_depth[at], thick);
            store(&opacity[at], opacity_of(thick));
        }
    }
    evaluated += sample_count - first;
    sample_count = round_up(sample_count, BLOCK);
}

inline void Packet::absorb(Ray& ray, float stop_optical_depth) {
    (ray.samples ? samples[ray.last_sample].next : ray.first_sample) = ray.wave_begin;
    int number = ray.wave_begin;
    do {
        samples[number].optical_depth = ray.optical_depth += optical_depth[number];
        samples[number].opacity = ray.opacity += (1.f - ray.opacity) * opacity[number];
    } while (++number < ray.wave_end && ray.optical_depth < stop_optical_depth);
    ray.samples += number - ray.wave_begin;
    ray.last_sample = number - 1;
    ray.last_optical_depth = optical_depth[number - 1];
}

}  // namespace nerf
