// What every kernel uses. Threads are independent, but for the teams of team.cuh, so the tests can run them in a loop.
#pragma once
#include "common.h"

// nerfcli/ops/cuda/launcher.py reads the parameters after this word, and checks each launch against them.
#define KERNEL extern "C" __global__ void

#ifdef __CUDACC__
#define ROLLED _Pragma("unroll 1")
#else
#define ROLLED
#endif

using nerf::Index;
using Aligned = float;  // the launcher sees to it that these start at a multiple of 16 bytes

// Neighbouring values that are read and written together, up to 16 bytes at a time.
template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack {
    T values[COUNT];

    static SHARED Pack at(const T* place) { return *reinterpret_cast<const Pack*>(place); }
    SHARED void put(T* place) const { *reinterpret_cast<Pack*>(place) = *this; }

    static SHARED Pack of(const float* floats) {
        Pack pack;
        UNROLL
        for (int at = 0; at < COUNT; ++at) pack.values[at] = T(floats[at]);
        return pack;
    }

    SHARED void to(float* floats) const {
        const Pack whole = *this;
        UNROLL
        for (int at = 0; at < COUNT; ++at) floats[at] = float(whole.values[at]);
    }
};

SHARED Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
