// The training images, laid end to end as bytes.
#pragma once
#include "common.h"

namespace nerf::rounds {

struct Slot {
    long long start, width, height, camera;

    SHARED int column(float u) const { return int(clamp(u * float(width), 0.f, float(width - 1))); }
    SHARED int row(float v) const { return int(clamp(v * float(height), 0.f, float(height - 1))); }
    SHARED long long place(int x, int y) const { return start + y * width + x; }
    SHARED long long place(const float* uv) const { return place(column(uv[0]), row(uv[1])); }
};

struct Images {
    const long long* table;  // of `Slot`s
    int slots;
    const unsigned char* color;
    int channels;
    const unsigned char* ignored;  // or null
    const float* depth;            // or null

    SHARED const Slot& operator[](long long slot) const { return reinterpret_cast<const Slot*>(table)[slot]; }
    SHARED float alpha(long long place) const { return channels == 4 ? float(color[4 * place + 3]) / 255.f : 1.f; }
    SHARED bool is_used(long long place) const { return !ignored || !ignored[place]; }

    SHARED void read(long long place, float* rgb) const {
        for (int channel = 0; channel < 3; ++channel) rgb[channel] = float(color[channels * place + channel]) / 255.f;
    }
};

SHARED float largest_difference(const float* one, const float* other) {
    const float difference[3] = {one[0] - other[0], one[1] - other[1], one[2] - other[2]};
    return max_norm(difference);
}

// Trust is kept for so many patches along each side of a picture.
constexpr int PATCH_SIDE = 12, PATCHES = PATCH_SIDE * PATCH_SIDE;

SHARED int patch_along(float share) { return int(clamp(share * PATCH_SIDE, 0.f, PATCH_SIDE - 1)); }
SHARED int patch_at(float u, float v) { return patch_along(v) * PATCH_SIDE + patch_along(u); }

}  // namespace nerf::rounds
