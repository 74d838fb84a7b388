// The grid encoder over a block of points. Rows and weights are found for a vector of points at once; then each point
// reads its corners as short vectors of features.
#pragma once
#include <cstdint>
#include <type_traits>

#include "../core/grid.h"
#include "simd.h"
#include "threads.h"

namespace nerf {

// Samples that are worked on together. A block is rows of this many floats: one row for each coordinate or feature.
constexpr int BLOCK = 64;

struct Grid {
    const Level* levels;
    int level_count, input_dim, level_dim;
    float shift;
    bool smooth;
    const float* table;

    int features() const { return level_count * level_dim; }
};

template <int C>
struct ShortVector {
    typedef float Type __attribute__((vector_size(4 * C)));
};

template <int D, int C>
struct LevelEncoder {
    using Features = typename ShortVector<C>::Type;
    static constexpr int CORNERS = 1 << D;

    const Grid& grid;
    const Level level;

    LevelEncoder(const Grid& of, int number) : grid(of), level(of.levels[number]) {}

    // points: D rows of a block, in [0, 1] up to the next whole vector. A point's features go to `out + point x stride`.
    void encode(const float* points, int count, float* out, int stride) const {
        Corners corners;
        find(points, count, corners);
        const float* table = grid.table + size_t(level.first) * C;
        for (int point = 0; point < count; ++point) {
            Features sums[2] = {};
            UNROLL
            for (int corner = 0; corner < CORNERS; ++corner)
                sums[corner % 2] += load<Features>(table + corners.places[corner][point]) * corners.weights[corner][point];
            store(out + point * stride, sums[0] + sums[1]);
        }
    }

    // by_features: [count, C].
    void add_table_gradient(const float* points, int count, const float* by_features, float* by_table) const {
        Corners corners;
        find(points, count, corners);
        by_table += size_t(level.first) * C;
        for (int point = 0; point < count; ++point) {
            const Features gradient = load<Features>(by_features + point * C);
            UNROLL
            for (int corner = 0; corner < CORNERS; ++corner) {
                float* row = by_table + corners.places[corner][point];
                store(row, load<Features>(row) + gradient * corners.weights[corner][point]);
            }
        }
    }

    // by_features: [count, C]. by_points: D rows of a block.
    void add_point_gradient(const float* points, int count, const float* by_features, float* by_points) const {
        Corners corners;
        find(points, count, corners);
        const float* table = grid.table + size_t(level.first) * C;
        auto& products = corners.weights;
        for (int point = 0; point < count; ++point)
            for (int corner = 0; corner < CORNERS; ++corner) {
                const Features terms = load<Features>(table + corners.places[corner][point]) * load<Features>(by_features + point * C);
                float sum = 0.f;
                for (int feature = 0; feature < C; ++feature) sum += terms[feature];
                products[corner][point] = sum;
            }
        for (int first = 0; first < count; first += LANES) {
            const Cell<D, Floats> cell = cell_at(points + first);
            Floats values[CORNERS];
            for (int corner = 0; corner < CORNERS; ++corner) values[corner] = load(products[corner] + first);
            UNROLL
            for (int axis = 0; axis < D; ++axis) {
                float* sum = by_points + axis * BLOCK + first;
                store(sum, load(sum) + cell.derivative(values, axis));
            }
        }
    }

private:
    struct alignas(64) Corners {
        unsigned places[CORNERS][BLOCK];
        float weights[CORNERS][BLOCK];
    };

    SHARED Cell<D, Floats> cell_at(const float* points) const {
        Floats point[D];
        for (int axis = 0; axis < D; ++axis) point[axis] = load(points + axis * BLOCK);
        return {point, level, grid.shift, grid.smooth};
    }

    SHARED void find(const float* points, int count, Corners& corners) const {
        for (int first = 0; first < count; first += LANES) {
            const Cell<D, Floats> cell = cell_at(points + first);
            Words rows[CORNERS];
            cell.rows(level, rows);
            for (int corner = 0; corner < CORNERS; ++corner) store(corners.places[corner] + first, rows[corner] * unsigned(C));
            Floats weights[CORNERS];
            cell.weights(splat<Floats>(1.f), weights);
            for (int corner = 0; corner < CORNERS; ++corner) store(corners.weights[corner] + first, weights[corner]);
        }
    }
};

// Calls `body` with the one of VALUES that equals `value`, as a compile-time constant.
template <int... VALUES, class Body>
void with_constant(int value, const Body& body) {
    ((value == VALUES ? body(std::integral_constant<int, VALUES>()) : void()), ...);
}

template <class Body>
void with_level_dim(const Grid& grid, const Body& body) { with_constant<1, 2, 4, 8>(grid.level_dim, body); }

// points: [count, input_dim]; those outside [0, 1] give zeros. features: [count, levels x level_dim].
void encode(const Threads& threads, const Grid& grid, const float* points, int64_t count, float* features);

// Adds into `by_table` and fills `by_points`, unless they are null.
void encode_backward(const Threads& threads, const Grid& grid, const float* points, int64_t count,
                     const float* by_features, float* by_points, float* by_table);

}  // namespace nerf
