// The map of the sky. The twin is nerfcli/geometry/sky_map.py.
#pragma once
#include "common.h"

namespace nerf::rounds {

SHARED bool looks_like_sky(const float* color, const float* direction) {
    const float red = color[0], green = color[1], blue = color[2];
    const bool is_blue = (blue > 0.45f) & (blue > red + 0.03f) & (blue > green - 0.01f);
    return (direction[2] > -0.05f) & (is_blue | (least(least(red, green), blue) > 0.75f));
}

// In cells, from the corner of a map of `side` x `side`.
SHARED void sky_place(const float* direction, int side, float* place) {
    const float shrink = 1.f / sqrtf(most(2.f + 2.f * direction[2], 1e-6f));
    for (int axis = 0; axis < 2; ++axis) place[axis] = (direction[axis] * shrink + 1.f) * (0.5f * float(side));
}

// Blends the four cells of a square map whose centres are around a place.
struct Bilinear {
    int top, bottom, left, right;
    float across, down;

    SHARED Bilinear(float x, float y, int side) {
        x = clamp(x - 0.5f, 0.f, float(side - 1)), y = clamp(y - 0.5f, 0.f, float(side - 1));
        left = int(x), right = least(left + 1, side - 1), across = x - float(left);
        top = int(y) * side, bottom = least(int(y) + 1, side - 1) * side, down = y - float(int(y));
    }

    template <class Value>
    SHARED float of(const Value* map) const {
        const float above = float(map[top + left]) + across * float(map[top + right] - map[top + left]);
        const float below = float(map[bottom + left]) + across * float(map[bottom + right] - map[bottom + left]);
        return above + down * (below - above);
    }
};

SHARED void sky_color(const unsigned char* colors, int side, const float* direction, float* color) {
    float place[2];
    sky_place(direction, side, place);
    const Bilinear around(place[0], place[1], side);
    for (int channel = 0; channel < 3; ++channel)
        color[channel] = around.of(colors + channel * side * side) * (1.f / 255.f);
}

}  // namespace nerf::rounds
