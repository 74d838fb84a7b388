// A team is a few neighbouring threads that work on one ray. They all run the same code on the same values, except
// inside `gather` and `from_leader`, and every thread of a warp must reach each of the calls below.
// tests/ops/cuda/host.h has the host's version, in which one thread does the work of its whole team.
// With WHOLE_WARPS, the host runs this one.
#pragma once
#include "kernel.cuh"

constexpr int TEAM = 4;  // more would evaluate more samples behind each surface

#if defined(__CUDACC__) || defined(WHOLE_WARPS)
constexpr unsigned WHOLE_WARP = 0xffffffffu;

template <int SIZE>
struct Teamwork {
    static SHARED bool takes_part() { return true; }
    static SHARED bool leads() { return threadIdx.x % SIZE == 0; }

    // Whether it holds for any team of the warp. A loop on this keeps the teams in step.
    static SHARED bool any(bool condition) { return __any_sync(WHOLE_WARP, condition); }

    // Each member does one part, and all get every result.
    template <class Result, class Work>
    static SHARED void gather(Result* results, const Work& work) {
        const Result own = work(int(threadIdx.x % SIZE));
        UNROLL
        for (int member = 0; member < SIZE; ++member) results[member] = __shfl_sync(WHOLE_WARP, own, member, SIZE);
    }

    template <class Work>
    static SHARED Index from_leader(const Work& work) {
        return __shfl_sync(WHOLE_WARP, leads() ? work() : Index(0), 0, SIZE);
    }
};

SHARED Index fetch_add(Index* counter, Index amount) {
    return Index(atomicAdd(reinterpret_cast<unsigned long long*>(counter), (unsigned long long)(amount)));
}
#endif

using Team = Teamwork<TEAM>;
