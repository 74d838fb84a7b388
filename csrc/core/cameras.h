// From a place in a picture to a ray, for every lens. The twin is `Cameras.rays` in nerfcli/geometry.
#pragma once
#include "common.h"

namespace nerf::rounds {

constexpr float PI = 3.14159265358979f;

SHARED void normalize(float* vector) {
    const float shrink =
        1.f / sqrtf(most(vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2], 1e-24f));
    for (int axis = 0; axis < 3; ++axis) vector[axis] *= shrink;
}

struct Cameras {
    enum Lens { PERSPECTIVE, FISHEYE, EQUIRECTANGULAR, EQUAL_AREA };
    static constexpr float TINY = 1e-12f;

    const float *poses, *intrinsics;
    const long long* lenses;
    const float *distortion, *reach;  // null if no camera has any
    int newton_steps;

    // A column of a pose: 2 is the view's axis, and 3 its origin.
    SHARED void column(long long camera, int which, float* out) const {
        for (int axis = 0; axis < 3; ++axis) out[axis] = poses[12 * camera + 4 * axis + which];
    }

    SHARED void direction(long long camera, const float* uv, float* out) const {
        const float *focal = intrinsics + 4 * camera, *pose = poses + 12 * camera;
        float x = (uv[0] - focal[2]) / focal[0], y = (uv[1] - focal[3]) / focal[1], z = 1.f;
        if (distortion) undistort(distortion + 9 * camera, reach[camera], x, y);
        if (lenses[camera] == FISHEYE) {
            const float angle = sqrtf(most(x * x + y * y, TINY)), shrink = sinf(angle) / angle;
            x *= shrink, y *= shrink, z = cosf(angle);
        } else if (lenses[camera] != PERSPECTIVE) {
            if (lenses[camera] == EQUAL_AREA) y = asinf(clamp(y * (2.f / PI), -1.f, 1.f));
            const float level = cosf(y);
            z = cosf(x) * level, x = sinf(x) * level, y = sinf(y);
        }
        float turned[3];
        for (int axis = 0; axis < 3; ++axis)
            turned[axis] = x * pose[4 * axis] + y * pose[4 * axis + 1] + z * pose[4 * axis + 2];
        normalize(turned);
        for (int axis = 0; axis < 3; ++axis) out[axis] = turned[axis];
    }

private:
    // Newton's method finds the scale that undoes the radial part. The tangential part is that of the last guess.
    SHARED void undistort(const float* terms, float radius, float& x, float& y) const {
        const float *k = terms, p1 = terms[4], p2 = terms[5], *d = terms + 6, seen_x = x, seen_y = y;
        float square = most(x * x + y * y, TINY), largest = radius / sqrtf(square);
        float scale = least(largest, 1.f), stride = 0.7f;
        for (int step = 0; step < newton_steps; ++step, stride *= 0.8f) {
            if (p1 != 0.f || p2 != 0.f) {
                const float common = 2.f * (x * p2 + y * p1);
                x = seen_x - (square * p2 + common * x) * (scale * scale);
                y = seen_y - (square * p1 + common * y) * (scale * scale);
                square = most(x * x + y * y, TINY);
                largest = radius / sqrtf(square);
                scale = least(scale, largest);
            }
            const float s = scale * scale * square;
            const float above = 1.f + s * (k[0] + s * (k[1] + s * (k[2] + s * k[3])));
            const float below = 1.f + s * (d[0] + s * (d[1] + s * d[2]));
            const float above_slope = 1.f + s * (3.f * k[0] + s * (5.f * k[1] + s * (7.f * k[2] + s * 9.f * k[3])));
            const float below_growth = s * (2.f * d[0] + s * (4.f * d[1] + s * 6.f * d[2]));
            float change = below * (below - above * scale) / (scale * (above_slope * below - above * below_growth));
            // Near a fold the slope vanishes, so the change is limited. No limit is below half the stride.
            if (magnitude(change) > 0.5f * stride) change = clamp(change, expm1f(-stride), expm1f(stride));
            scale = least(scale + scale * change, largest);
        }
        x *= scale, y *= scale;
    }
};

}  // namespace nerf::rounds
