#pragma once
#include "../core/adam.h"
#include "halves.h"
#include "threads.h"

namespace nerf {

// `halves` may be null. If not, they are kept equal to the values, whose count is then a multiple of 8.
// `mean` may be null too. Then `square` has a value for each quad, and the count is a multiple of 4.
void adam_step(const Threads& threads, const AdamStep& step, float* values, float* gradient, float* mean, float* square,
               Half* halves, int64_t count);

}  // namespace nerf
