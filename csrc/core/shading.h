// The standard field's constants, and its view of a direction. The twins are in nerfcli/fields.
#pragma once
#include "common.h"

namespace nerf {

constexpr int GEOMETRY = 16, HARMONICS = 16;
constexpr float LOG_DENSITY_SHIFT = 1.f, MAX_LOG_DENSITY = 15.f;

template <class Real>
SHARED void spherical_harmonics(Real x, Real y, Real z, Real* out) {
    const Real xx = x * x, yy = y * y, zz = z * z;
    out[0] = splat<Real>(0.28209479f);
    out[1] = 0.48860251f * y;
    out[2] = 0.48860251f * z;
    out[3] = 0.48860251f * x;
    out[4] = 1.09254843f * x * y;
    out[5] = 1.09254843f * y * z;
    out[6] = 0.31539157f * (3.f * zz - 1.f);
    out[7] = 1.09254843f * x * z;
    out[8] = 0.54627422f * (xx - yy);
    out[9] = 0.59004359f * y * (3.f * xx - yy);
    out[10] = 2.89061144f * x * y * z;
    out[11] = 0.45704580f * y * (5.f * zz - 1.f);
    out[12] = 0.37317633f * z * (5.f * zz - 3.f);
    out[13] = 0.45704580f * x * (5.f * zz - 1.f);
    out[14] = 1.44530572f * z * (xx - yy);
    out[15] = 0.59004359f * x * (xx - 3.f * yy);
}

}  // namespace nerf
