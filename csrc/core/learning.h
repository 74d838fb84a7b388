// What a round's errors teach. The twin is nerfcli/ops/reference/learning.py.
// Pixels are first summed by place. `add(sum, term)` is atomic on a GPU; on a CPU, a thread has its sums to itself.
#pragma once
#include "images.h"
#include "sky.h"

namespace nerf::rounds {

// A running mean, whose old value counts for `memory` new pixels.
SHARED float blended(float mean, float memory, float sum, float count) {
    return (mean * memory + sum) / (memory + count);
}

struct TileErrors {
    const long long* tiles;
    const float *squared_errors, *weights;
    int tile_count;  // of an image

    // `sums` are those of the pixel's image: its tiles' errors, and then their counts.
    template <class Add>
    SHARED void note(long long pixel, long long slot, float* sums, Add add) const {
        const long long tile = least(most(tiles[pixel] - slot * tile_count, 0ll), tile_count - 1ll);
        add(sums + tile, weights[pixel] > 0.f ? squared_errors[pixel] : 0.f);
        add(sums + tile_count + tile, 1.f);
    }
};

struct PatchErrors {
    static constexpr int COUNT = 3, SQUARE = 4, SUMS = 5;  // after the three channels
    static constexpr float MAX_ERROR = 0.1f;

    const float *uv, *grad_colors, *weights;

    // The colour's gradient is the error, times the pixel's weight.
    template <class Add>
    SHARED void note(long long pixel, float* sums, Add add) const {
        if (!(weights[pixel] > 0.f)) return;
        sums += SUMS * patch_at(uv[2 * pixel], uv[2 * pixel + 1]);
        float square = 0.f;
        for (int channel = 0; channel < 3; ++channel) {
            const float error = clamp(grad_colors[3 * pixel + channel] / weights[pixel], -MAX_ERROR, MAX_ERROR);
            add(sums + channel, error);
            square += error * error;
        }
        add(sums + COUNT, 1.f);
        add(sums + SQUARE, square * (1.f / 3.f));
    }
};

struct TrustRule {
    float patch_memory, frame_memory, min_bias, bias_in_medians, min_error_ratio, error_in_deviations, min_error,
        min_trust;
};

// Medians, less the zeros of what is masked or has yet to be drawn.
struct Typical {
    float bias, error, deviation;
};

struct Trust {
    float *biases, *errors, *patches, *frames;
    TrustRule rule;

    // A frame is judged by its trusted patches, or one passer-by would condemn all of it.
    SHARED void update(long long slot, const float* sums) const {
        float count = 0.f, square = 0.f;
        for (long long patch = slot * PATCHES; patch < (slot + 1) * PATCHES; ++patch, sums += PatchErrors::SUMS) {
            for (int channel = 0; channel < 3; ++channel) {
                float& bias = biases[3 * patch + channel];
                bias = blended(bias, rule.patch_memory, sums[channel], sums[PatchErrors::COUNT]);
            }
            count += patches[patch] * sums[PatchErrors::COUNT];
            square += patches[patch] * sums[PatchErrors::SQUARE];
        }
        errors[slot] = blended(errors[slot], rule.frame_memory, square, count);
    }

    SHARED float bias(long long patch) const {
        const float* of = biases + 3 * patch;
        return sqrtf((of[0] * of[0] + of[1] * of[1] + of[2] * of[2]) * (1.f / 3.f));
    }

    SHARED float deviation(long long slot, float typical_error) const {
        return magnitude(logf(error_ratio(slot, typical_error)));
    }

    SHARED void judge(long long slot, const Typical& typical) const {
        judge_patches(slot, typical);
        const float limit = most(rule.min_error_ratio, expf(rule.error_in_deviations * typical.deviation));
        frames[slot] = falling(error_ratio(slot, typical.error) / limit);
    }

private:
    // A passer-by reaches into the patches around those that it fills, so they share the doubt.
    SHARED void judge_patches(long long slot, const Typical& typical) const {
        const float limit = most(rule.min_bias, rule.bias_in_medians * typical.bias);
        float alone[PATCHES];
        for (int patch = 0; patch < PATCHES; ++patch) alone[patch] = falling(bias(slot * PATCHES + patch) / limit);
        for (int patch = 0; patch < PATCHES; ++patch) {
            float around = 0.f;
            for (int other = 0; other < 9; ++other) {
                const int row = least(most(patch / PATCH_SIDE + other / 3 - 1, 0), PATCH_SIDE - 1);
                const int column = least(most(patch % PATCH_SIDE + other % 3 - 1, 0), PATCH_SIDE - 1);
                around += alone[row * PATCH_SIDE + column];
            }
            patches[slot * PATCHES + patch] = most(alone[patch] * around / 9.f, rule.min_trust);
        }
    }

    SHARED float error_ratio(long long slot, float typical_error) const {
        return most(errors[slot], rule.min_error) / most(typical_error, rule.min_error);
    }

    SHARED float falling(float ratio) const {
        const float cube = ratio * ratio * ratio;
        return most(1.f / (1.f + cube * cube), rule.min_trust);
    }
};

struct SkyPixels {
    const float* directions;
    long long row_length, pixels_in_row;
    const long long* cameras;
    const float *colors, *alphas, *backgrounds,
        *weights;  // `alphas` only where a backdrop was taken out of the colours
    const bool* is_sky;
    const float *opacities, *gain;
    long long camera_count;
    int side;
    float open_weight, covered_weight;

    SHARED int cell(long long row, long long number) const {
        float place[2];
        sky_place(directions + 3 * (row * row_length + number), side, place);
        return int(clamp(place[1], 0.f, float(side - 1))) * side + int(clamp(place[0], 0.f, float(side - 1)));
    }

    // `sums` points at the pixel's cell, in the first of the planes for red, green, blue and the weight.
    template <class Add>
    SHARED void note(long long pixel, float* sums, Add add) const {
        if (!(weights[pixel] > 0.f)) return;
        const float weight = (1.f + open_weight - opacities[pixel]) * float(is_sky[pixel]) + covered_weight;
        const long long camera = least(most(cameras[pixel], 0ll), camera_count - 1);
        for (int channel = 0; channel < 3; ++channel, sums += side * side) {
            const float hidden = alphas ? (1.f - alphas[pixel]) * backgrounds[3 * pixel + channel] : 0.f;
            add(sums, weight * (colors[3 * pixel + channel] + hidden) / gain[3 * camera + channel]);
        }
        add(sums, weight);
    }
};

// One level of pull-push (Gortler et al. 1996) over such planes. The next coarser has half the side, rounded up.
struct SkyLevel {
    int side;
    const float* sums;

    SHARED int coarse_side() const { return (side + 1) / 2; }

    SHARED void pull(int y, int x, float* coarse) const {
        const int top = 2 * y * side, bottom = least(2 * y + 1, side - 1) * side, right = least(2 * x + 1, side - 1);
        for (int plane = 0; plane < 4; ++plane) {
            const float* fine = sums + plane * side * side;
            const float total = fine[top + 2 * x] + fine[top + right] + fine[bottom + 2 * x] + fine[bottom + right];
            coarse[(plane * coarse_side() + y) * coarse_side() + x] = 0.25f * total;
        }
    }

    // `coarse` has means in its first three planes by now, and is null for the last level. The result is written as
    // `means`, which may be this level's own sums, or else as `bytes`.
    SHARED void push(int y, int x, const float* coarse, float* means, unsigned char* bytes) const {
        const int half = coarse_side(), cell = y * side + x;
        const float scale = float(half) / float(side);
        const Bilinear around((float(x) + 0.5f) * scale, (float(y) + 0.5f) * scale, half);
        const float doubt = (coarse ? 0.3f * coarse[(3 * half + y / 2) * half + x / 2] : 0.f) + 1e-9f;
        const float share = 1.f / (sums[3 * side * side + cell] + doubt);
        for (int plane = 0, at = cell; plane < 3; ++plane, at += side * side) {
            const float mean = ((coarse ? around.of(coarse + plane * half * half) : 0.5f) * doubt + sums[at]) * share;
            if (means) means[at] = mean;
            if (bytes) bytes[at] = (unsigned char)(clamp(mean, 0.f, 1.f) * 255.f + 0.5f);
        }
    }
};

}  // namespace nerf::rounds
