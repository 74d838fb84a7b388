// Lets a host compiler build the CUDA kernels, and runs a launch's threads one after another.
// That proves arithmetic and indexing. It cannot show a race. warps.h has a stricter way for teams.
#pragma once
#include <stddef.h>

#include <utility>

#define __global__
#define UNROLL  // which would only slow the compiler

struct Dimensions {
    unsigned x, y, z;
};

static thread_local Dimensions gridDim, blockDim, blockIdx, threadIdx;

using Half = _Float16;

inline void atomicAdd(float* sum, float term) { *sum += term; }

inline void atomic_add_pair(Half* pair, Half first, Half second) {
    if (reinterpret_cast<size_t>(pair) % 4) __builtin_trap();  // as a card would
    pair[0] += first;
    pair[1] += second;
}

#ifdef WHOLE_WARPS
#include "warps.h"
#else
inline long long fetch_add(long long* counter, long long amount) { return std::exchange(*counter, *counter + amount); }

// The first thread of a team does the work of all its members, last to first.
template <int SIZE>
struct Teamwork {
    static bool takes_part() { return threadIdx.x % SIZE == 0; }
    static bool leads() { return true; }
    static bool any(bool condition) { return condition; }

    template <class Result, class Work>
    static void gather(Result* results, const Work& work) {
        for (int member = SIZE; member--;) results[member] = work(member);
    }

    template <class Work>
    static long long from_leader(const Work& work) {
        return work();
    }
};
#endif

// Like the driver, this reads each argument with the size that the kernel declares for it.
template <class... Parameters, size_t... Place>
void run_thread(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Place...>) {
    kernel(*static_cast<Parameters*>(arguments[Place])...);
}

// Backwards, so that a kernel that relies on the threads' order is more likely to fail.
template <class... Parameters>
void run_grid(void (*kernel)(Parameters...), const unsigned* shape, void** arguments, bool has_teams) {
    gridDim = {shape[0], shape[1], shape[2]};
    blockDim = {shape[3], shape[4], shape[5]};
    const auto thread = [&] { run_thread(kernel, arguments, std::index_sequence_for<Parameters...>{}); };
    for (blockIdx.y = gridDim.y; blockIdx.y--;)
        for (blockIdx.x = gridDim.x; blockIdx.x--;) {
#ifdef WHOLE_WARPS
            if (has_teams) {
                run_warps(thread);
                continue;
            }
#endif
            for (threadIdx.x = blockDim.x; threadIdx.x--;) thread();
        }
}

#define HOST_ENTRY(kernel)                                                              \
    extern "C" void launch_##kernel(const unsigned* shape, void** arguments) {          \
        run_grid(kernel, shape, arguments, !__builtin_strcmp(#kernel, "march_waves")); \
    }
