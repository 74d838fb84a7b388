// Runs a block's threads as coroutines that meet at each shuffle and vote, as a card's warps do. Rays then advance side
// by side through the real team.cuh. It is slow, so only a program that is built with WHOLE_WARPS has it.
#pragma once
#include <string.h>
#include <ucontext.h>

constexpr unsigned WARP = 32, MAX_THREADS = 128;

struct Lane {
    ucontext_t context;
    int line;  // of the call that it waits at, or 0 once it has ended
    long long offered, agreed;
    char stack[1 << 16];
};

static Lane lanes[MAX_THREADS];
static ucontext_t scheduler;

// Returns the warp's lanes, once each has offered its value.
template <class T>
const Lane* meet(unsigned mask, T value, int line) {
    if (mask != ~0u) __builtin_trap();
    Lane& own = lanes[threadIdx.x];
    memcpy(&own.offered, &value, sizeof value);
    own.line = line;
    swapcontext(&own.context, &scheduler);
    return lanes + threadIdx.x / WARP * WARP;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width, int line = __builtin_LINE()) {
    const Lane* warp = meet(mask, value, line);
    memcpy(&value, &warp[threadIdx.x % WARP / width * width + source].agreed, sizeof value);
    return value;
}

inline bool __any_sync(unsigned mask, bool condition, int line = __builtin_LINE()) {
    const Lane* warp = meet(mask, (long long)(condition), line);
    for (unsigned lane = 0; lane < WARP; ++lane) condition |= warp[lane].agreed != 0;
    return condition;
}

inline unsigned long long atomicAdd(unsigned long long* sum, unsigned long long term) {
    return std::exchange(*sum, *sum + term);
}

// Traps where a card could hang: if the lanes of a warp wait at different calls, or some end while others wait.
template <class Thread>
void run_warps(const Thread& thread) {
    static const Thread* current;
    current = &thread;
    for (Lane& lane : lanes) {
        getcontext(&lane.context);
        lane.context.uc_stack = {lane.stack, 0, sizeof lane.stack};
        lane.context.uc_link = &scheduler;
        makecontext(&lane.context, +[] { (*current)(), lanes[threadIdx.x].line = 0; }, 0);
        lane.line = -1;
    }
    for (bool waiting = true; std::exchange(waiting, false);) {
        for (threadIdx.x = blockDim.x; threadIdx.x--;)
            if (lanes[threadIdx.x].line) swapcontext(&scheduler, &lanes[threadIdx.x].context);
        for (unsigned lane = 0; lane < blockDim.x; ++lane) {
            if (lanes[lane].line != lanes[lane / WARP * WARP].line) __builtin_trap();
            lanes[lane].agreed = lanes[lane].offered;
            waiting |= lanes[lane].line != 0;
        }
    }
}
