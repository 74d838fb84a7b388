// The grid encoder over a block of points. Rows and fractions are found for a vector of points at once; then each point
// reads its corners as short vectors of features.
#pragma once
#include <cstdint>
#include <type_traits>

#include "../core/grid.h"
#include "halves.h"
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
    const Half* halves = nullptr;  // if there is such a copy of the table, it is read instead

    int features() const { return level_count * level_dim; }
};

// Calls `body` with the one of VALUES that equals `value`, as a compile-time constant.
template <int... VALUES, class Body>
SHARED void with_constant(int value, const Body& body) {
    ((value == VALUES ? body(std::integral_constant<int, VALUES>()) : void()), ...);
}

template <class Body>
void with_level_dim(const Grid& grid, const Body& body) {
    with_constant<1, 2, 4, 8>(grid.level_dim, body);
}

// Where a block's points read on one level. points: D rows of a block, in [0, 1] up to the next whole vector.
template <int D, int C>
struct alignas(64) Corners {
    static constexpr int COUNT = 1 << D, EDGES = COUNT / 2;

    unsigned places[COUNT][BLOCK];  // in values, from the start of the table
    float fractions[D][BLOCK];
    bool paired;  // whether each edge along x joins two rows that follow one another, and so can be read at once

    static SHARED Cell<D, Floats> cell_at(const Grid& grid, const Level& level, const float* points) {
        Floats point[D];
        for (int axis = 0; axis < D; ++axis) point[axis] = load(points + axis * BLOCK);
        return {point, level, grid.shift, grid.smooth};
    }

    SHARED void find(const Grid& grid, const Level level, const float* points, int count) {
        Words apart{};
        for (int first = 0; first < count; first += LANES) {
            const Cell<D, Floats> cell = cell_at(grid, level, points + first);
            Words rows[COUNT];
            cell.rows(level, rows);
            for (int corner = 0; corner < COUNT; ++corner)
                store(places[corner] + first, (rows[corner] + level.first) * unsigned(C));
            for (int corner = 0; corner < COUNT; corner += 2) apart |= (rows[corner] + 1u) ^ rows[corner + 1];
            for (int axis = 0; axis < D; ++axis) store(fractions[axis] + first, cell.fraction[axis]);
        }
        paired = !sign_bits(Words(apart != 0u));
    }

    // The table is larger than a core's cache. Asking for rows a block ahead of their use more than doubles the speed,
    // and more requests can wait for the second level of cache than for the first.
    template <bool PAIRED, class Value>
    SHARED void prefetch(const Value* table, int point) const {
        UNROLL
        for (int corner = 0; corner < COUNT; corner += 2) {
            const Value* low = table + places[corner][point];
            __builtin_prefetch(low, 0, 2);
            __builtin_prefetch(PAIRED ? low + C : table + places[corner + 1][point], 0, 2);
        }
    }

    // Interpolates along every axis but x, between the N values from each corner on one `side` of x.
    template <int N, class Value>
    SHARED Few<N> across(const Value* table, int point, int side) const {
        Few<N> values[EDGES];
        UNROLL
        for (int edge = 0; edge < EDGES; ++edge) values[edge] = load_few<N>(table + places[2 * edge + side][point]);
        UNROLL
        for (int axis = D - 1; axis; --axis) {
            UNROLL
            for (int edge = 0; edge < 1 << (axis - 1); ++edge)
                values[edge] += (values[edge + (1 << (axis - 1))] - values[edge]) * fractions[axis][point];
        }
        return values[0];
    }

    template <bool PAIRED, class Value>
    SHARED Few<C> interpolate(const Value* table, int point) const {
        Few<C> ends[2];
        if constexpr (PAIRED) {
            store(ends, across<2 * C>(table, point, 0));
        } else {
            for (int side = 0; side < 2; ++side) ends[side] = across<C>(table, point, side);
        }
        return ends[0] + (ends[1] - ends[0]) * fractions[0][point];
    }

    // The transpose of `across`.
    template <class Vector>
    SHARED void add_across(float* table, int point, int side, Vector gradient) const {
        Vector shares[EDGES] = {gradient};
        UNROLL
        for (int axis = 1; axis < D; ++axis) {
            UNROLL
            for (int edge = 0; edge < 1 << (axis - 1); ++edge) {
                shares[edge + (1 << (axis - 1))] = shares[edge] * fractions[axis][point];
                shares[edge] *= 1.f - fractions[axis][point];
            }
        }
        UNROLL
        for (int edge = 0; edge < EDGES; ++edge) {
            float* row = table + places[2 * edge + side][point];
            store(row, load<Vector>(row) + shares[edge]);
        }
    }

    template <bool PAIRED>
    SHARED void add(float* table, int point, Few<C> gradient) const {
        const Few<C> high = gradient * fractions[0][point], low = gradient * (1.f - fractions[0][point]);
        if constexpr (PAIRED) {
            add_across(table, point, 0, joined<C>(low, high, std::make_integer_sequence<int, C>()));
        } else {
            add_across(table, point, 0, low);
            add_across(table, point, 1, high);
        }
    }
};

template <int D, int C, class Value>
void encode_block(const Grid& grid, const Value* table, const float* points, int count, float* out, int stride) {
    constexpr unsigned CACHED_CELLS = 32;  // along a side of the levels that are too small to need fetching
    Corners<D, C> both[2];
    both[0].find(grid, grid.levels[0], points, count);
    for (int level = 0; level < grid.level_count; ++level, out += C) {
        Corners<D, C>&corners = both[level % 2], &next = both[1 - level % 2];
        const bool has_next = level + 1 < grid.level_count;
        if (has_next) next.find(grid, grid.levels[level + 1], points, count);
        const bool fetches = has_next && grid.levels[level + 1].last_cell >= CACHED_CELLS;
        with_constant<0, 1>(corners.paired && (!fetches || next.paired), [&, table, out, stride, count, fetches](auto paired) {
            for (int point = 0; point < count; ++point) {
                if (fetches) next.template prefetch<paired()>(table, point);
                store(out + point * stride, corners.template interpolate<paired()>(table, point));
            }
        });
    }
}

// Adds blocks to one level of the table's gradient. Each waits for the next, whose rows are fetched meanwhile.
template <int D, int C>
class LevelScatter {
public:
    LevelScatter(const Grid& of, int number, float* into) : grid(of), level(of.levels[number]), grad_table(into) {
        both[0].paired = true;
    }
    ~LevelScatter() { add(nullptr, 0, nullptr); }

    // grad_features: [count, C], which must stay as it is until the next call has returned.
    void add(const float* points, int count, const float* grad_features) {
        Corners<D, C>&corners = both[turn], &next = both[turn ^= 1];
        next.find(grid, level, points, count);
        with_constant<0, 1>(corners.paired && next.paired, [&](auto paired) {
            float* const table = grad_table;
            const float* const gradients = waiting;
            for (int point = 0, end = waiting_count, ahead = count; point < end; ++point) {
                if (point < ahead) next.template prefetch<paired()>(table, point);
                corners.template add<paired()>(table, point, load_few<C>(gradients + point * C));
            }
        });
        waiting = grad_features;
        waiting_count = count;
    }

private:
    Corners<D, C> both[2];
    const Grid& grid;
    const Level level;
    float* grad_table;
    const float* waiting = nullptr;
    int waiting_count = 0, turn = 0;
};

// grad_features: one level's [count, C]. grad_points: D rows of a block.
template <int D, int C>
void add_point_gradient(const Grid& grid, int level, const float* points, int count, const float* grad_features,
                        float* grad_points) {
    Corners<D, C> corners;
    corners.find(grid, grid.levels[level], points, count);
    for (int point = 0; point < count; ++point) corners.template prefetch<false>(grid.table, point);
    alignas(64) float products[1 << D][BLOCK] = {};
    for (int point = 0; point < count; ++point)
        for (int corner = 0; corner < corners.COUNT; ++corner) {
            const Few<C> terms =
                load_few<C>(grid.table + corners.places[corner][point]) * load_few<C>(grad_features + point * C);
            float sum = 0.f;
            for (int feature = 0; feature < C; ++feature) sum += terms[feature];
            products[corner][point] = sum;
        }
    for (int first = 0; first < count; first += LANES) {
        const Cell<D, Floats> cell = corners.cell_at(grid, grid.levels[level], points + first);
        Floats values[1 << D];
        for (int corner = 0; corner < corners.COUNT; ++corner) values[corner] = load(products[corner] + first);
        UNROLL
        for (int axis = 0; axis < D; ++axis) {
            float* sum = grad_points + axis * BLOCK + first;
            store(sum, load(sum) + cell.derivative(values, axis));
        }
    }
}

// points: [count, input_dim]; those outside [0, 1] give zeros. features: [count, levels x level_dim].
void encode(const Threads& threads, const Grid& grid, const float* points, int64_t count, float* features);

// Adds into `grad_table` and fills `grad_points`, unless they are null.
void encode_backward(const Threads& threads, const Grid& grid, const float* points, int64_t count,
                     const float* grad_features, float* grad_points, float* grad_table);

}  // namespace nerf
