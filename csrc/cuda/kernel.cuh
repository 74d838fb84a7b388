// What every kernel uses. Threads are independent, with no barriers or shuffles, so the tests can run them in a loop.
#pragma once
#include "common.h"

// nerfcli/ops/cuda/launcher.py reads the parameters after this word, and checks each launch against them.
#define KERNEL extern "C" __global__ void

using Index = long long;

SHARED Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
