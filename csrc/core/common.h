// What lets one copy of the arithmetic serve a GPU thread, a CPU scalar and a CPU vector.
// NVRTC has no standard library, so nothing in core/ includes it.
#pragma once

#ifdef __CUDACC__
#define SHARED __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#else
#include <math.h>
#define SHARED inline __attribute__((always_inline))
#ifndef UNROLL
#define UNROLL _Pragma("GCC unroll 32")
#endif
#endif

namespace nerf {

using Index = long long;

// `Real` is a float or, on the CPU, a vector of them. `Word` has as many unsigned integers.
template <class Real>
struct Lanes {
    using Word = unsigned;
    static SHARED Word truncate(Real value) { return Word(int(value)); }
    static SHARED Real to_real(Word value) { return Real(int(value)); }
};

template <class T, class Scalar>
SHARED T splat(Scalar value) {
    return value - T{};
}

// Both return `b` if `a` is NaN, so `clamp` never returns NaN, and its result is safe to index with.
template <class T>
SHARED T least(T a, T b) {
    return a < b ? a : b;
}

template <class T>
SHARED T most(T a, T b) {
    return a > b ? a : b;
}

template <class Real>
SHARED Real clamp(Real value, float low, float high) {
    return least(most(value, splat<Real>(low)), splat<Real>(high));
}

template <class Real>
SHARED Real magnitude(Real value) {
    return most(value, -value);
}

template <class Real>
SHARED Real max_norm(const Real* v) {
    return most(most(magnitude(v[0]), magnitude(v[1])), magnitude(v[2]));
}

}  // namespace nerf
