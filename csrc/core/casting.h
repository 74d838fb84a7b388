// The rays of a round, and what its pixels should show. The twin is nerfcli/ops/reference/casting.py.
#pragma once
#include "cameras.h"
#include "dice.h"
#include "images.h"
#include "marching.h"
#include "sky.h"

namespace nerf::rounds {

// A row of `length` rays for each batch. Without probes, `nearest` and `furthest` are null.
struct RayRows {
    float *origins, *directions, *nearest, *furthest, *jitter;
    long long length;
    int seed;

    SHARED void write(long long ray, const float* origin, const float* direction, float from, float to) const {
        for (int axis = 0; axis < 3; ++axis)
            origins[3 * ray + axis] = origin[axis], directions[3 * ray + axis] = direction[axis];
        if (nearest) nearest[ray] = from, furthest[ray] = to;
        Dice(seed, ray).pair(0, jitter + 2 * ray);
    }
};

// What may show through a pixel: a plain backdrop, or else the sky, or else nothing.
struct Behind {
    static constexpr int TERMS = 15;

    const float *backdrop, *allowed;
    const unsigned char* sky;
    int sky_side;
    const float* gain;

    SHARED void backdrop_color(long long slot, const float* uv, float* color) const {
        float u[5] = {1.f}, v[5] = {1.f}, sum[3] = {};
        for (int power = 1; power < 5; ++power)
            u[power] = u[power - 1] * (2.f * uv[0] - 1.f), v[power] = v[power - 1] * (2.f * uv[1] - 1.f);
        const float* coefficient = backdrop + slot * TERMS * 3;
        UNROLL
        for (int degree = 0; degree < 5; ++degree)
            for (int power = 0; power <= degree; ++power)
                for (int channel = 0; channel < 3; ++channel)
                    sum[channel] += u[power] * v[degree - power] * *coefficient++;
        for (int channel = 0; channel < 3; ++channel) color[channel] = clamp(sum[channel], 0.f, 1.f);
    }

    // Wholly opaque, if a pixel and those around it differ from the backdrop.
    SHARED float least_alpha(const Images& images, long long slot, const float* uv, const float* color,
                             const float* behind) const {
        const float excess = largest_difference(color, behind) - allowed[slot];
        if (!(excess > 0.f)) return 0.f;
        const Slot& image = images[slot];
        const int x = image.column(uv[0]), y = image.row(uv[1]);
        const long long around[4] = {image.place(least(x + 2, int(image.width) - 1), y), image.place(most(x - 2, 0), y),
                                     image.place(x, least(y + 2, int(image.height) - 1)),
                                     image.place(x, most(y - 2, 0))};
        bool inside = true;
        for (int side = 0; side < 4; ++side) {
            float other[3];
            images.read(around[side], other);
            inside &= largest_difference(other, behind) > allowed[slot];
        }
        return inside ? 1.f : excess;
    }
};

// `alphas`, `distances` and `is_sky` are null where the capture has no such thing.
struct Targets {
    long long* cameras;
    float *colors, *alphas, *backgrounds, *weights, *distances;
    bool* is_sky;
};

struct PixelCast {
    Images images;
    Cameras cameras;
    RayRows rays;
    Behind behind;
    const long long* slots;
    const float *uv, *weights;
    int groups, each;  // of one batch
    float depth_unit;
    Targets out;

    SHARED void cast(int group, int number) const {
        const long long slot = slots[group], pixel = (long long)group * each + number;
        const long long ray = group / groups * rays.length + (long long)(group % groups) * each + number;
        const long long camera = images[slot].camera, place = images[slot].place(uv + 2 * pixel);
        float origin[3], direction[3], color[3], alpha = images.alpha(place);
        images.read(place, color);
        cameras.column(camera, 3, origin);
        cameras.direction(camera, uv + 2 * pixel, direction);
        rays.write(ray, origin, direction, 0.f, ENDLESS);

        // Over a noisy background, only an opaque ray explains a pixel.
        float middle[3] = {0.5f, 0.5f, 0.5f};
        bool is_solid = true;
        if (behind.backdrop) {
            behind.backdrop_color(slot, uv + 2 * pixel, middle);
            alpha = behind.least_alpha(images, slot, uv + 2 * pixel, color, middle);
            for (int channel = 0; channel < 3; ++channel) color[channel] -= (1.f - alpha) * middle[channel];
            out.is_sky[pixel] = alpha == 0.f, is_solid = alpha == 1.f;
        } else if (behind.sky) {
            sky_color(behind.sky, behind.sky_side, direction, middle);
            for (int channel = 0; channel < 3; ++channel)
                middle[channel] = least(middle[channel] * behind.gain[3 * camera + channel], 1.f);
            is_solid = !looks_like_sky(color, direction), out.is_sky[pixel] = !is_solid;
        }
        const unsigned noise = Dice(rays.seed, ray).word(1);
        for (int channel = 0; channel < 3; ++channel) {
            const float shift = float(noise >> 8 * channel & 0xFFu) * (1.f / 255.f) - 0.5f;
            out.backgrounds[3 * pixel + channel] = middle[channel] + float(is_solid) * shift;
            out.colors[3 * pixel + channel] = color[channel];
        }
        out.cameras[pixel] = camera;
        out.weights[pixel] = images.is_used(place) ? weights[pixel] / (float(groups) * float(each)) : 0.f;
        if (out.alphas) out.alphas[pixel] = alpha;
        if (images.depth) {  // which is along the view's axis, and means nothing far to its side
            float axis[3];
            cameras.column(camera, 2, axis);
            const float cosine = direction[0] * axis[0] + direction[1] * axis[1] + direction[2] * axis[2];
            out.distances[pixel] = cosine > 0.1f ? images.depth[place] / (cosine * depth_unit) : 0.f;
        }
    }
};

}  // namespace nerf::rounds
