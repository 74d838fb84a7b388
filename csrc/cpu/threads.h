// Torch's own thread pool, so that torch.set_num_threads holds and no second OpenMP is linked.
#pragma once
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <new>
#ifdef __SSE2__
#include <xmmintrin.h>
#endif

#include "crew.h"

namespace nerf {

// Denormal numbers are many times slower on x86, and fading gradients are full of them.
struct FlushDenormals {
#ifdef __SSE2__
    const unsigned before = _mm_getcsr();
    FlushDenormals() { _mm_setcsr(before | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(before); }
#else
    ~FlushDenormals() {}
#endif
};

struct Threads {
    using Body = void (*)(int64_t, int64_t, void*);
    using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, Body, void* context);

    ParallelFor parallel_for;
    int count;
    // If there is one, this thread does all the work, and calls it before each task and, with -1, after the last.
    void (*stopwatch)(const char* region, int64_t task) = nullptr;

    // Threads take tasks as they come free, so a task's result must not depend on which thread has it.
    template <class Task>
    void run(int64_t tasks, const Task& task, const char* region = __builtin_FUNCTION()) const {
        std::atomic<int64_t> next{0};
        std::atomic<bool> out_of_memory{false};
        const auto one = [&] {
            const int64_t taken = next++;
            if (stopwatch) stopwatch(region, taken < tasks ? taken : -1);
            if (taken >= tasks) return false;
            const FlushDenormals flushing;
            try {
                task(taken);
            } catch (const std::bad_alloc&) {
                out_of_memory = true;
            }
            return !out_of_memory;
        };
        const int64_t workers = stopwatch ? 1 : std::min<int64_t>(tasks, count);
        if (workers > 1 && Crew::led) {
            Crew::led->share(std::ref(one));
        } else {
            on_threads(workers, [&](bool) { while (one()) {} });
        }
        if (out_of_memory) throw std::bad_alloc();
    }

    // Calls `lead`, which must not throw, and has a crew do the regions that it runs.
    template <class Lead>
    void with_crew(const Lead& lead) const {
        Crew crew;
        on_threads(stopwatch ? 1 : count, [&](bool is_first) {
            if (!is_first) return crew.help();
            Crew::led = &crew;
            lead();
            Crew::led = nullptr;
            crew.dismiss();
        });
    }

    // Calls `task(first, end)` for each part of `size` items.
    template <class Task>
    void run_in_parts(int64_t items, int64_t size, const Task& task, const char* region = __builtin_FUNCTION()) const {
        const auto part = [&](int64_t number) { task(number * size, std::min(items, (number + 1) * size)); };
        run((items + size - 1) / size, part, region);
    }

    template <class Work>
    void on_threads(int64_t workers, Work work) const {
        const Body body = [](int64_t first, int64_t, void* context) { (*static_cast<Work*>(context))(first == 0); };
        // If the pool fails, this thread does what is left.
        if (workers <= 1 || parallel_for(0, workers, 1, body, &work)) work(true);
    }
};

}  // namespace nerf
