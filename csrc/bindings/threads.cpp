// The pool of threads, and the stopwatch that scripts/scaling.py times its tasks with.
#include "../cpu/threads.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <ctime>
#include <exception>
#include <stdexcept>
#include <utility>

namespace nerf {
namespace {

thread_local std::vector<std::tuple<const char*, int64_t, double>> laps;

// A thread's own time does not count what else the machine is doing. Windows has no such clock that is fine enough.
void note_lap(const char* region, int64_t task) {
    timespec now;
#ifdef _WIN32
    timespec_get(&now, TIME_UTC);
#else
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
#endif
    laps.emplace_back(region, task, now.tv_sec + 1e-9 * now.tv_nsec);
}

}  // namespace

void bind_threads(nanobind::module_& module) {
    nanobind::class_<Threads>(module, "Threads")
        .def("__init__",
             [](Threads* self, uintptr_t parallel_for, int count) {
                 if (!parallel_for || count < 1 || count > 4096)
                     throw std::invalid_argument("there must be a pool of 1 to 4096 threads");
                 new (self) Threads{reinterpret_cast<Threads::ParallelFor>(parallel_for), count};
             })
        .def("timed", [](const Threads& self) { return Threads{self.parallel_for, self.count, note_lap}; })
        .def("with_crew",
             [](const Threads& self, const nanobind::callable& lead) {
                 std::exception_ptr failure;
                 {
                     const nanobind::gil_scoped_release released;
                     self.with_crew([&] {
                         const nanobind::gil_scoped_acquire held;
                         try {
                             lead();
                         } catch (...) {
                             failure = std::current_exception();
                         }
                     });
                 }
                 if (failure) std::rethrow_exception(failure);
             })
        .def("idle", [](const Threads& self, int regions) {
            while (regions-- > 0) self.run(self.count, [](int64_t) {});
        });
    module.def("take_laps", [] { return std::exchange(laps, {}); });
}

}  // namespace nerf
