// A vector of splats as one camera sees them (EWA splatting; Zwicker et al. 2001), by the rules that viewers follow.
#pragma once
#include "splats.h"
#include "splats_simd.h"

namespace nerf::splats {

constexpr float LOG_FAINTEST = -7.99435344f;  // log2(1 / 255): a smaller alpha is not drawn
constexpr float SPREAD = 0.84932180f;         // exp(-x^2 / 2) = 2^-(SPREAD x)^2
constexpr float CONSTANT_HARMONIC = 0.28209479f;
constexpr float DILATION = 0.3f;  // at the size that the splats were fitted at

// Into the second cache, which can wait for more lines at once than the first.
SHARED void prefetch_rows(const float* group, int first, int end) {
    for (int row = first; row < end; ++row) __builtin_prefetch(group + row * GROUP, 0, 2);
}

struct Projection {
    const float* values;
    Floats offset[3], depth, inverse_depth, slope[2];
    // The rest is set by `shape`.
    Floats rotation[4], axes[3][3], local_axes[3][3];  // axes[j] is the splat's own axis j
    Floats scale[3], held_slope[2], seen_axes[2][3];   // the last, in pixels for each unit of length
    Floats variance[2], determinant, xx, xy, yy, opacity;

    SHARED Floats row(int number) const { return load(values + number * GROUP); }

    SHARED static Floats along(const Pinhole& camera, int axis, const Floats* v) {
        return camera.pose[0][axis] * v[0] + camera.pose[1][axis] * v[1] + camera.pose[2][axis] * v[2];
    }

    SHARED Projection(const float* first, const Pinhole& camera) : values(first) {
        for (int i = 0; i < 3; ++i) offset[i] = row(MEAN + i) - camera.pose[i][3];
        depth = along(camera, 2, offset);
        inverse_depth = 1.f / most(depth, all(camera.near));
        for (int i = 0; i < 2; ++i) slope[i] = along(camera, i, offset) * inverse_depth;
    }

    SHARED void shape(const Pinhole& camera) {
        for (int i = 0; i < 4; ++i) rotation[i] = row(ROTATION + i);
        const Floats w = rotation[0], x = rotation[1], y = rotation[2], z = rotation[3];
        const Floats two = 2.f / (w * w + x * x + y * y + z * z + 1e-24f);
        axes[0][0] = 1.f - two * (y * y + z * z), axes[0][1] = two * (x * y + w * z),
        axes[0][2] = two * (x * z - w * y);
        axes[1][0] = two * (x * y - w * z), axes[1][1] = 1.f - two * (x * x + z * z),
        axes[1][2] = two * (y * z + w * x);
        axes[2][0] = two * (x * z + w * y), axes[2][1] = two * (y * z - w * x),
        axes[2][2] = 1.f - two * (x * x + y * y);
        for (int i = 0; i < 2; ++i) held_slope[i] = clamp(slope[i], camera.low[i], camera.high[i]);

        Floats flat[2][3];
        UNROLL
        for (int j = 0; j < 3; ++j) {
            scale[j] = exp(row(LOG_SCALE + j));
            for (int i = 0; i < 3; ++i) local_axes[j][i] = along(camera, i, axes[j]);
            for (int i = 0; i < 2; ++i) {
                seen_axes[i][j] =
                    camera.focal[i] * inverse_depth * (local_axes[j][i] - held_slope[i] * local_axes[j][2]);
                flat[i][j] = seen_axes[i][j] * scale[j];
            }
        }
        // From the cross product, since the usual difference cancels for a needle.
        Floats area[3];
        for (int j = 0; j < 3; ++j) area[j] = flat[0][j] * flat[1][(j + 1) % 3] - flat[1][j] * flat[0][(j + 1) % 3];
        determinant = dot(area, area);
        for (int i = 0; i < 2; ++i) variance[i] = dot(flat[i], flat[i]);
        opacity = 1.f / (1.f + exp(-row(OPACITY)));
        if (camera.filter > 0) {
            Floats from_anchor[3];
            for (int i = 0; i < 3; ++i) from_anchor[i] = offset[i] - camera.anchor[i];
            const Floats nearness = dot(from_anchor, from_anchor) / (dot(offset, offset) + 1e-24f);
            for (int i = 0; i < 2; ++i) widen(i, camera.dilation[i] * nearness);
            const Floats unfiltered = determinant;
            for (int i = 0; i < 2; ++i)
                widen(i, camera.filter * most(1.f - camera.dilation[i] * (1 / DILATION) * nearness, Floats{}));
            opacity *= sqrt(unfiltered / determinant);
        } else {
            for (int i = 0; i < 2; ++i) widen(i, all(camera.dilation[i]));
        }
        yy = 1.f / sqrt(variance[1]);
        xx = sqrt(variance[1] / determinant);
        xy = -xx * dot(flat[0], flat[1]) * yy * yy;
    }

    SHARED void widen(int axis, Floats by) { determinant += by * variance[1 - axis], variance[axis] += by; }

    // The first `count` real spherical harmonics of the direction from the camera.
    SHARED void harmonics(int count, Floats* basis) const {
        basis[0] = all(CONSTANT_HARMONIC);
        if (count == 1) return;
        const Floats shrink = 1.f / sqrt(dot(offset, offset) + 1e-24f);
        const Floats x = offset[0] * shrink, y = offset[1] * shrink, z = offset[2] * shrink;
        basis[1] = -0.48860251f * y, basis[2] = 0.48860251f * z, basis[3] = -0.48860251f * x;
        if (count == 4) return;
        const Floats x2 = x * x, y2 = y * y, z2 = z * z;
        basis[4] = 1.09254843f * x * y, basis[5] = -1.09254843f * y * z, basis[6] = 0.31539157f * (3.f * z2 - 1.f);
        basis[7] = -1.09254843f * x * z, basis[8] = 0.54627422f * (x2 - y2);
        if (count == 9) return;
        basis[9] = -0.59004359f * y * (3.f * x2 - y2), basis[10] = 2.89061144f * x * y * z;
        basis[11] = -0.45704580f * y * (5.f * z2 - 1.f), basis[12] = 0.37317633f * z * (5.f * z2 - 3.f);
        basis[13] = -0.45704580f * x * (5.f * z2 - 1.f), basis[14] = 1.44530572f * z * (x2 - y2);
        basis[15] = -0.59004359f * x * (x2 - 3.f * y2);
    }

    // Not yet clipped at 0.
    SHARED void shade(int count, const Floats* basis, Floats* color) const {
        for (int c = 0; c < 3; ++c) color[c] = all(0.5f);
        for (int k = 0; k < count; ++k)
            for (int c = 0; c < 3; ++c) color[c] += basis[k] * row(HARMONIC + 3 * k + c);
    }
};

}  // namespace nerf::splats
