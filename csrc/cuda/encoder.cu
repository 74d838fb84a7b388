// The grid encoder, compiled for one INPUT_DIM, LEVEL_DIM and Value (float or Half). Sums in registers are float.
// The level is the launch's second dimension, so that one level's rows are in cache at a time.
#include "grid.h"
#include "half.cuh"
#include "kernel.cuh"

using namespace nerf;
using GridCell = Cell<INPUT_DIM>;

constexpr int CORNERS = GridCell::CORNERS;
using Row = Pack<Value, LEVEL_DIM>;

SHARED void load_row(const Value* rows, Index index, float* out) { Row::at(rows + index * LEVEL_DIM).to(out); }

SHARED void add_to_row(float* row, const float* terms, float weight) {
    UNROLL
    for (int feature = 0; feature < LEVEL_DIM; ++feature) atomicAdd(row + feature, weight * terms[feature]);
}

SHARED void add_to_row(Half* row, const float* terms, float weight) {
    UNROLL
    for (int feature = 0; feature + 1 < LEVEL_DIM; feature += 2)
        atomic_add_pair(row + feature, Half(weight * terms[feature]), Half(weight * terms[feature + 1]));
}

KERNEL encode(Index count, const float* points, const Level* levels, float shift, int smooth, const Value* table,
              Value* features) {
    const Index index = thread_index();
    if (index >= count) return;
    const float* point = points + index * INPUT_DIM;
    float sums[LEVEL_DIM] = {};
    if (in_range<INPUT_DIM>(point)) {
        const Level level = levels[blockIdx.y];
        const GridCell cell(point, level, shift, smooth);
        unsigned rows[CORNERS];
        float weights[CORNERS];
        cell.rows(level, rows);
        cell.weights(1.f, weights);
        UNROLL
        for (int corner = 0; corner < CORNERS; ++corner) {
            float values[LEVEL_DIM];
            load_row(table, Index(level.first) + rows[corner], values);
            UNROLL
            for (int feature = 0; feature < LEVEL_DIM; ++feature) sums[feature] += weights[corner] * values[feature];
        }
    }
    Row::of(sums).put(features + (index * gridDim.y + blockIdx.y) * LEVEL_DIM);
}

KERNEL table_gradient(Index count, const float* points, const Level* levels, float shift, int smooth,
                      const Value* grad_features, Value* grad_table) {
    const Index index = thread_index();
    if (index >= count || !in_range<INPUT_DIM>(points + index * INPUT_DIM)) return;
    const Level level = levels[blockIdx.y];
    const GridCell cell(points + index * INPUT_DIM, level, shift, smooth);
    unsigned rows[CORNERS];
    float weights[CORNERS], terms[LEVEL_DIM];
    cell.rows(level, rows);
    cell.weights(1.f, weights);
    load_row(grad_features, index * gridDim.y + blockIdx.y, terms);
    UNROLL
    for (int corner = 0; corner < CORNERS; ++corner)
        add_to_row(grad_table + (Index(level.first) + rows[corner]) * LEVEL_DIM, terms, weights[corner]);
}

// A thread takes all of its point's levels, so that this sum needs no atomics.
KERNEL point_gradient(Index count, const float* points, const Level* levels, float shift, int smooth, int level_count,
                      const Value* table, const Value* grad_features, float* grad_points) {
    const Index index = thread_index();
    if (index >= count) return;
    const float* point = points + index * INPUT_DIM;
    float sums[INPUT_DIM] = {};
    const int levels_read = in_range<INPUT_DIM>(point) ? level_count : 0;
    for (int number = 0; number < levels_read; ++number) {
        const Level level = levels[number];
        const GridCell cell(point, level, shift, smooth);
        unsigned rows[CORNERS];
        float terms[LEVEL_DIM], products[CORNERS] = {};
        cell.rows(level, rows);
        load_row(grad_features, index * level_count + number, terms);
        UNROLL
        for (int corner = 0; corner < CORNERS; ++corner) {
            float values[LEVEL_DIM];
            load_row(table, Index(level.first) + rows[corner], values);
            UNROLL
            for (int feature = 0; feature < LEVEL_DIM; ++feature) products[corner] += terms[feature] * values[feature];
        }
        UNROLL
        for (int axis = 0; axis < INPUT_DIM; ++axis) sums[axis] += cell.derivative(products, axis);
    }
    UNROLL
    for (int axis = 0; axis < INPUT_DIM; ++axis) grad_points[index * INPUT_DIM + axis] = sums[axis];
}
