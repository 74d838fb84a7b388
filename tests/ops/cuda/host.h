// Lets a host compiler build the CUDA kernels, and runs a launch's threads one after another.
// That proves arithmetic and indexing. It cannot show a race.
#pragma once
#include <stddef.h>

#include <utility>

#define __global__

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

// Like the driver, this reads each argument with the size that the kernel declares for it.
template <class... Parameters, size_t... Place>
void run_thread(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Place...>) {
    kernel(*static_cast<Parameters*>(arguments[Place])...);
}

// Backwards, so that a kernel that relies on the threads' order is more likely to fail.
template <class... Parameters>
void run_grid(void (*kernel)(Parameters...), const unsigned* shape, void** arguments) {
    gridDim = {shape[0], shape[1], shape[2]};
    blockDim = {shape[3], shape[4], shape[5]};
    for (blockIdx.y = gridDim.y; blockIdx.y--;)
        for (blockIdx.x = gridDim.x; blockIdx.x--;)
            for (threadIdx.x = blockDim.x; threadIdx.x--;)
                run_thread(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

#define HOST_ENTRY(kernel) \
    extern "C" void launch_##kernel(const unsigned* shape, void** arguments) { run_grid(kernel, shape, arguments); }
