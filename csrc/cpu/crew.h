// Keeps the pool's threads at hand through many parallel regions in a row.
// A region of the pool's own ends only when every thread has been through it, so a thread that has lost its core to
// another program holds up the rest. A crew's region waits only for the tasks that were begun.
#pragma once
#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

namespace nerf {

class Crew {
public:
    using Job = std::function<bool()>;  // does one task, or returns false if none is left

    // The crew that this thread leads, if any.
    static inline thread_local Crew* led = nullptr;

    void share(const Job& given) {
        job = &given;
        for (Turn turn; given();) turn.pause(true);
        job = nullptr;
        while (helping) std::this_thread::yield();
    }

    // For the other threads, until the leader calls `dismiss`.
    void help() {
        for (Turn turn; !dismissed;) {
            bool worked = false;
            if (job) {
                ++helping;
                const Job* const seen = job;
                worked = seen && (*seen)();
                --helping;
            }
            turn.pause(worked);
        }
    }

    void dismiss() { dismissed = true; }

private:
    // A thread that shares a core offers it between tasks, a little before the system would take it in mid-task.
    struct Turn {
        using Clock = std::chrono::steady_clock;
        Clock::time_point began = Clock::now();

        void pause(bool worked) {
            if (worked && Clock::now() - began < std::chrono::milliseconds(1)) return;
            std::this_thread::yield();
            began = Clock::now();
        }
    };

    std::atomic<const Job*> job{nullptr};
    std::atomic<int> helping{0};
    std::atomic<bool> dismissed{false};
};

}  // namespace nerf
