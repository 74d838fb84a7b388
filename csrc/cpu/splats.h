// Drawing and fitting 3D Gaussian splats (Kerbl et al. 2023). The twins are in nerfcli/splats/kernels/reference.py.
// No result depends on the number of threads.
#pragma once
#include "simd.h"
#include "threads.h"

namespace nerf::splats {

// A table is [groups, rows, GROUP]: one value of neighbouring splats fills a cache line.
constexpr int GROUP = 16;
enum Row { MEAN = 0, LOG_SCALE = 3, ROTATION = 6, OPACITY = 10, HARMONIC = 11 };
// What Adam steps along. Moves and turns are along the splat's own axes.
enum Variable { MOVE = 0, STRETCH = 3, TURN = 6, FADE = 9, TINT = 10, VARIABLES = 13 };
enum StateRow { MOMENTUM = 0, SQUARE = VARIABLES, AGE = 2 * VARIABLES, ERROR_SUM, COVERAGE, PIXEL, STATE_ROWS };

struct Table {
    float* values;
    int64_t groups;
    int harmonics;  // for each colour: 1, 4, 9 or 16

    int rows() const { return HARMONIC + 3 * harmonics; }
    float* group(int64_t number) const { return values + number * rows() * GROUP; }
};

struct Pinhole {
    float pose[3][4];  // camera to world; x right, y down, z forward
    float focal[2], centre[2];
    float low[2], high[2];  // of x / z and y / z: the projection is linearised no further out
    float dilation[2];      // added to each projected covariance, for a splat that is as far from the anchor
    float anchor[3];        // from here, in the world's axes, to a camera that the splats were fitted from
    float filter;           // the variance of the pixel's own filter, which takes from opacity what it adds to area
    float near;
    float stop;  // a pixel is finished when less light than this gets through
};

// The pixels to draw. Tiles stay where they are in the whole picture, so a crop is exactly a part of it.
struct Window {
    int left, top, width, height;
};

struct Picture {
    float *color, *opacity, *depth;
};

template <class Value>
struct Plane {
    const Value* values;
    int64_t down, across;  // strides
};

struct Photograph {
    Plane<int32_t> rgba;  // multiplied by alpha
    Plane<uint8_t> weight;
    float huber_knee;
};

struct Rates {
    float move_by_pixel, move_by_size, stretch, turn, fade, tint, harmonics;
    float momentum_decay, square_decay;
    float pixel;  // the side of one of the photograph's own pixels, at a depth of 1
};

// A block of pixels is one vector, and a tile's blocks are the bits of one word.
constexpr int BLOCK_WIDTH = 4, BLOCK_HEIGHT = LANES / 4, BLOCKS_ALONG = 8, BLOCKS = 64;
constexpr int TILE_WIDTH = BLOCK_WIDTH * BLOCKS_ALONG, TILE_HEIGHT = BLOCK_HEIGHT * BLOCKS_ALONG;

// A splat in the picture. At an offset (x, y) from its centre, p = xx x + xy y and q = yy y, and its alpha is
// 2^(log_opacity - p^2 - q^2). Unlike the inverse covariance, this Cholesky factor stays precise for a needle.
struct Footprint {
    float u, v, xx, xy, yy, log_opacity, depth, unused, color[4];
};

// Sums over a tile's pixels, where g is the loss's gradient by the logarithm of the splat's alpha.
struct Sums {
    float g, gp, gq, gpp, gpq, gqq, error, coverage, grad_color[4];
};

struct Entry {
    uint32_t depth_bits, splat;
};

// A splat and a tile that it may touch. Once binned, `place` is no longer the tile, but its entry.
struct Pair {
    uint32_t place, splat;
};

struct Chunk {
    int64_t first_group, end_group;
    Buffer<Pair> pairs;  // in the order of the splats
    size_t pair_count;
    std::vector<uint32_t> tile_counts;
};

// One view's splats by tile. Its memory is reused by the next view.
struct Bins {
    int first_column, first_row, columns, rows;
    Buffer<Footprint> footprints;
    std::vector<Chunk> chunks;
    std::vector<uint32_t> starts;  // of each tile's entries, and the end of the last
    std::vector<int> fullest_first;
    Buffer<Entry> entries;
    Buffer<Sums> sums;  // for each entry that is `blended`, and then one of zeros
    Buffer<uint8_t> blended;
};

// Gives up, and returns false, once there are well over `max_pairs` pairs.
bool bin(const Threads& threads, const Table& table, const Pinhole& camera, const Window& window, int64_t max_pairs,
         Bins& bins);

void draw(const Threads& threads, const Bins& bins, const Pinhole& camera, const Window& window,
          const float* background, const Picture& picture);

// Blends each tile, compares it with the photograph and fills `bins.sums`, all while the tile is in cache.
void differentiate(const Threads& threads, Bins& bins, const Pinhole& camera, const Window& window,
                   const float* background, const Photograph& photograph);

// Carries the sums back through the projection, and takes Adam's step for each splat that was blended.
void update(const Threads& threads, const Bins& bins, const Pinhole& camera, const Rates& rates, const Table& table,
            float* state);

}  // namespace nerf::splats
