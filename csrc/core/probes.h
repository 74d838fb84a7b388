// Rays that show no pixel. The twin is nerfcli/ops/reference/probes.py.
#pragma once
#include "casting.h"

namespace nerf::rounds {

struct Plainness {
    float shortest, longest, noise, shading, max_slope;
};

struct ProbeCast {
    static constexpr int STOPS = 9;  // pixels that are read along a line

    Images images;
    Cameras cameras;
    RayRows rays;
    const float* sight_lines;  // origin, direction, and the distances that enclose the surface
    long long sight_line_count;
    const float* clearings;  // centre and radius
    long long clearing_count;
    int free_space, surface, clearance, lines;  // in one batch, at the end of its row
    Plainness plain;

    SHARED int items() const { return free_space + surface + clearance + lines; }

    SHARED void cast(long long batch, int item) const {
        const int singles = free_space + surface + clearance;
        const long long first = (batch + 1) * rays.length - singles - 3 * lines;
        if (item >= singles) return cast_triple(first + singles + 3 * (item - singles));
        const long long ray = first + item;
        const Dice dice(rays.seed, ray);
        if (item < free_space + surface) {
            const float* line = sight_lines + 8 * dice.below(sight_line_count, 1);
            return item < free_space ? rays.write(ray, line, line + 3, 0.f, line[6])
                                     : rays.write(ray, line, line + 3, line[6], line[7]);
        }
        const float* clearing = clearings + 4 * dice.below(clearing_count, 1);
        const float height = 1.f - 2.f * dice.share(2), level = sqrtf((1.f - height) * (1.f + height));
        const float turn = 2.f * PI * dice.share(3), direction[3] = {level * cosf(turn), level * sinf(turn), height};
        rays.write(ray, clearing, direction, 0.f, clearing[3]);
    }

private:
    // Through the ends of a random line and midway between them, or blank if the line is not plain or is sky.
    SHARED void cast_triple(long long ray) const {
        const Dice dice(rays.seed, ray);
        const Slot& image = images[dice.below(images.slots, 1)];
        const float width = float(image.width), height = float(image.height), turn = PI * dice.share(4);
        const float half = plain.shortest * powf(plain.longest / plain.shortest, dice.share(5)) * most(width, height);
        const float centre[2] = {dice.share(2), dice.share(3)};
        const float reach[2] = {cosf(turn) * half / width, sinf(turn) * half / height};
        float uv[STOPS][2], middle[3], origin[3], directions[3][3];
        for (int stop = 0; stop < STOPS; ++stop)
            for (int axis = 0; axis < 2; ++axis)
                uv[stop][axis] =
                    clamp(centre[axis] + (float(stop) / (STOPS / 2) - 1.f) * reach[axis], 0.f, 1.f - 1e-6f);
        bool usable = is_plain(image, uv, middle);
        if (usable) {
            for (int end = 0; end < 2; ++end) cameras.direction(image.camera, uv[end * (STOPS - 1)], directions[end]);
            for (int axis = 0; axis < 3; ++axis) directions[2][axis] = directions[0][axis] + directions[1][axis];
            normalize(directions[2]);
            usable = !looks_like_sky(middle, directions[2]);
        }
        cameras.column(image.camera, 3, origin);
        const float blank[3] = {0.f, 0.f, 1.f};
        for (int part = 0; part < 3; ++part)
            rays.write(ray + part, origin, usable ? directions[part] : blank, 0.f, usable ? ENDLESS : 0.f);
    }

    // One pixel may stray, for a joint between tiles is no edge. Most lines already fail at their ends and middle.
    SHARED bool is_plain(const Slot& image, const float (*uv)[2], float* middle) const {
        float first[3], last[3];
        images.read(image.place(uv[0]), first);
        images.read(image.place(uv[STOPS / 2]), middle);
        images.read(image.place(uv[STOPS - 1]), last);
        const float allowed = plain.noise + plain.shading * (middle[0] + middle[1] + middle[2]) / 3.f;
        const auto strays = [&](int stop, const float* color) {
            float expected[3];
            for (int channel = 0; channel < 3; ++channel)
                expected[channel] = first[channel] + float(stop) / (STOPS - 1) * (last[channel] - first[channel]);
            return largest_difference(color, expected) > allowed;
        };
        if (!(largest_difference(first, last) < plain.max_slope * allowed) || strays(STOPS / 2, middle)) return false;
        int faults = 0;
        for (int stop = 0; stop < STOPS; ++stop) {
            const long long place = image.place(uv[stop]);
            float color[3];
            images.read(place, color);
            faults += strays(stop, color) + 2 * (images.alpha(place) < 1.f || !images.is_used(place));
        }
        return faults <= 1;
    }
};

}  // namespace nerf::rounds
