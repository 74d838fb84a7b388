// The built-in terms' gradients, where a graph needs them apart from the blending. One ray to a thread.
#include "scoring.cuh"

using namespace nerf;

KERNEL score(Index count, Scoring scoring, GivenRayValues rendered, RayValues grad) {
    const Index ray = thread_index();
    if (ray < count) grad.write(ray, scoring.gradient(ray, rendered(ray), rendered));
}
