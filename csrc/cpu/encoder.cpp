#include "encoder.h"

namespace nerf {
namespace {

constexpr int MAX_INPUTS = 5, MAX_LEVEL_DIM = 8;

// Up to a block of the caller's points, with zeros in place of those that are out of range.
struct alignas(64) Points {
    float rows[MAX_INPUTS * BLOCK] = {};
    bool inside[BLOCK];
    int count;

    Points(const Grid& grid, const float* points, int64_t first, int64_t end) : count(int(end - first)) {
        for (int point = 0; point < count; ++point) {
            const float* from = points + (first + point) * grid.input_dim;
            with_constant<2, 3, 4, 5>(grid.input_dim, [&](auto d) { inside[point] = in_range<d()>(from); });
            for (int axis = 0; inside[point] && axis < grid.input_dim; ++axis) rows[axis * BLOCK + point] = from[axis];
        }
    }

    // One level's part of `grad_features`, which starts at this block's first point.
    void level_gradient(const Grid& grid, int level, const float* grad_features, float* out) const {
        for (int point = 0; point < count; ++point)
            for (int feature = 0; feature < grid.level_dim; ++feature)
                *out++ = inside[point] ? grad_features[point * grid.features() + level * grid.level_dim + feature] : 0.f;
    }
};

template <class Body>
void with_dimensions(const Grid& grid, const Body& body) {
    with_constant<2, 3, 4, 5>(grid.input_dim, [&](auto d) { with_level_dim(grid, [&](auto c) { body(d, c); }); });
}

}  // namespace

void encode(const Threads& threads, const Grid& grid, const float* points, int64_t count, float* features) {
    const int width = grid.features();
    threads.run_in_parts(count, BLOCK, [&](int64_t first, int64_t end) {
        const Points block(grid, points, first, end);
        float* out = features + first * width;
        with_dimensions(grid,
                        [&](auto d, auto c) { encode_block<d(), c()>(grid, grid.table, block.rows, block.count, out, width); });
        for (int point = 0; point < block.count; ++point)
            if (!block.inside[point]) std::fill_n(out + point * width, width, 0.f);
    });
}

void encode_backward(const Threads& threads, const Grid& grid, const float* points, int64_t count,
                     const float* grad_features, float* grad_points, float* grad_table) {
    // A thread owns a level, so no two add to one row, and the sums repeat.
    threads.run(grad_table ? grid.level_count : 0, [&](int64_t level) {
        with_dimensions(grid, [&](auto d, auto c) {
            float gradients[2][BLOCK * MAX_LEVEL_DIM];
            LevelScatter<d(), c()> scatter(grid, int(level), grad_table);
            for (int64_t first = 0; first < count; first += BLOCK) {
                const Points block(grid, points, first, std::min(count, first + BLOCK));
                float* gradient = gradients[first / BLOCK % 2];
                block.level_gradient(grid, int(level), grad_features + first * grid.features(), gradient);
                scatter.add(block.rows, block.count, gradient);
            }
        });
    });
    threads.run_in_parts(grad_points ? count : 0, BLOCK, [&](int64_t first, int64_t end) {
        const Points block(grid, points, first, end);
        float gradient[BLOCK * MAX_LEVEL_DIM], sums[MAX_INPUTS * BLOCK] = {};
        for (int level = 0; level < grid.level_count; ++level) {
            block.level_gradient(grid, level, grad_features + first * grid.features(), gradient);
            with_dimensions(grid, [&](auto d, auto c) {
                add_point_gradient<d(), c()>(grid, level, block.rows, block.count, gradient, sums);
            });
        }
        for (int point = 0; point < block.count; ++point)
            for (int axis = 0; axis < grid.input_dim; ++axis)
                grad_points[(first + point) * grid.input_dim + axis] = sums[axis * BLOCK + point];
    });
}

}  // namespace nerf
