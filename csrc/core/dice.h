// Counter-based random numbers, which depend on neither the threads nor the device. The twin is ops/reference/dice.py.
#pragma once
#include "common.h"

namespace nerf::rounds {

// The numbers of one item, such as a ray.
struct Dice {
    unsigned key;

    SHARED Dice(int seed, long long item) : key(mixed(mixed(unsigned(item)) + unsigned(seed))) {}

    SHARED unsigned word(int roll) const { return mixed(key + unsigned(roll) * 0x9E3779B9u); }
    SHARED long long below(long long count, int roll) const { return word(roll) * count >> 32; }
    SHARED float share(int roll) const { return float(word(roll) >> 8) * (1.f / (1 << 24)); }

    // Two coarser shares for the price of one.
    SHARED void pair(int roll, float* shares) const {
        const unsigned bits = word(roll);
        shares[0] = float(bits & 0xFFFFu) * (1.f / (1 << 16));
        shares[1] = float(bits >> 16) * (1.f / (1 << 16));
    }

private:
    // The finalizer of MurmurHash3 (Appleby 2011).
    static SHARED unsigned mixed(unsigned bits) {
        bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
        bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
        return bits ^ bits >> 16;
    }
};

}  // namespace nerf::rounds
