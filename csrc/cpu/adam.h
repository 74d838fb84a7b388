#pragma once
#include "../core/adam.h"
#include "threads.h"

namespace nerf {

void adam_step(const Threads& threads, const AdamStep& step, float* values, float* gradient, float* mean, float* square,
               int64_t count);

}  // namespace nerf
