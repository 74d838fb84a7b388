// The three ops of an occupancy update, over [side] x 3 bricks. ops/staged.py has their twins.
#pragma once
#include "../core/occupancy.h"
#include "field.h"

namespace nerf {

void wanted_bricks(const Threads& threads, const bool* support, const Byte* gaps, int side, bool* wanted);

// Returns how many bricks were wanted.
int64_t dense_corners(const Threads& threads, const Field& field, float threshold, const bool* wanted, int side,
                      Bits* corners);

void occupy(const Threads& threads, const Bits* corners, const bool* support, const float* edges, int side, Bits* bits,
            Byte* gaps, float* bounds);

}  // namespace nerf
