// Comparing a mesh with photographs. nerfcli/meshes/kernels/reference.py says what each kernel computes.
#pragma once
#include "threads.h"

namespace nerf::meshes {

typedef float Four __attribute__((vector_size(16), aligned(4)));
constexpr float FAR = 1e9f;  // the depth of a pixel that shows no face

struct Point {
    float x, y, z;
};

// The rows of a projection take a point to a pixel's place times its depth, and to that depth.
struct Camera {
    Four rows[3], eye;
};

struct Sheet {
    int64_t start, width, height;
};

// Every picture's pixels lie in one row, and so do their depths.
struct Views {
    int64_t count;
    const Camera* cameras;
    const Sheet* sheets;
    float* depths;
};

struct Photos : Views {
    const uint8_t* pixels;  // RGBA, multiplied by alpha
};

struct Surface {
    int64_t count;
    const Point *points, *normals;
};

struct Correction {
    Four color;  // what to take from red, green and blue, and the view's trust
    Four shift;  // in shares of the picture's sides
};

struct Tally {
    Four residual;  // red, green, blue and the weight
    Four place;     // x, y, z and 1, weighted by how well a shift is known
    float xx, xy, yy, x, y;  // the normal equations of a shift, in pixels
    float alike, contrast, spare;
};

// Each part of the work has its own tallies, so that no sum depends on the number of threads.
struct Tallies {
    Tally* values;  // [parts, views, side, side]
    int64_t parts, side;
};

struct Rules {
    float tolerance, least_cosine, margin, noise, brighter, squarings;
};

struct Agreement {
    float color[3], views, stiffness, pull, variance, coherent, contrast;
};

struct Outline {
    float weight, pull;
};

// `shown` and `blend` may be null.
void rasterize(const Threads& threads, const Views& views, const Surface& surface, int64_t face_count,
               const int32_t* faces, int32_t* shown, Point* blend);

void agree(const Threads& threads, const Photos& photos, const Surface& surface, const Correction* corrections,
           const Rules& rules, const Tallies& tallies, Agreement* out);

void outlines(const Threads& threads, const Photos& photos, const Surface& surface, int64_t edge_count,
              const int32_t* edges, const float* weights, float gap, float stride, const Tallies& tallies,
              Outline* out);

}  // namespace nerf::meshes
