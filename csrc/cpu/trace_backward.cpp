#include "trace.h"

namespace nerf {
namespace {

void add_ray_gradients(const Field& field, const Marching& marching, Chunk& chunk, int block,
                       const TraceGradients& out) {
    alignas(64) float grad_points[3 * BLOCK] = {};
    with_level_dim(field.grid, [&](auto c) {
        for (int level = 0; level < field.grid.level_count; ++level)
            add_point_gradient<3, c()>(field.grid, level, chunk.points(block), chunk.count_in(block),
                                       chunk.features(block) + level * c() * BLOCK, grad_points);
    });
    for (int at = 0; at < chunk.count_in(block); ++at) {
        const Chunk::Sample& sample = chunk.samples[block * BLOCK + at];
        const size_t ray = 3 * size_t(sample.ray);
        float point[3], gradient[3];
        for (int axis = 0; axis < 3; ++axis) {
            point[axis] = marching.origins[ray + axis] + sample.distance * marching.directions[ray + axis];
            gradient[axis] = 0.5f * grad_points[axis * BLOCK + at];  // the encoder's range is half of the cube's
        }
        if (marching.contracted) contract_backward(point, gradient);
        for (int axis = 0; axis < 3; ++axis) {
            out.origins[ray + axis] += gradient[axis];
            out.directions[ray + axis] += gradient[axis] * sample.distance;
        }
    }
}

// Shades a chunk block by block, and takes a block's gradient back through the MLPs as soon as all its rays are whole.
class Window {
public:
    void slide(const Field& field, const Marching& marching, float damping_distance, const Teacher& teacher, Chunk& chunk,
               const TraceGradients& out) {
        const int count = int(chunk.samples.size());
        const auto is_colored = [&](int block) { return chunk.samples[block * BLOCK].ray < teacher.colored_rays; };
        color_row = field.color_row();
        gradient_row = field.rows();
        oldest = 0;
        for (int block = 0, first = 0, end = 0; block < chunk.block_count(); ++block) {
            if (int(open.size()) == block - oldest) open.emplace_back();
            Buffer<float>& rows = open[block - oldest];
            rows.resize((gradient_row + SAMPLE_ROWS) * BLOCK);
            std::fill(rows.begin() + color_row * BLOCK, rows.end(), 0.f);
            field.shade(chunk.features(block), is_colored(block) ? chunk.directions(block) : nullptr, BLOCK, rows.data());
            for (; first < count; first = end) {
                while (end < count && chunk.samples[end].ray == chunk.samples[first].ray) ++end;
                if (end > (block + 1) * BLOCK) break;
                blend_backward(chunk, first, end, teacher, marching.step, 1.f / damping_distance);
            }
            for (; oldest <= block && first >= oldest * BLOCK + chunk.count_in(oldest); ++oldest) {
                const float* gradients = open[0].data() + gradient_row * BLOCK;
                field.backward(open[0].data(), gradients, is_colored(oldest) ? gradients + BLOCK : nullptr,
                               chunk.features(oldest), chunk.grad_weights.data());
                if (out.origins) add_ray_gradients(field, marching, chunk, oldest, out);
                std::rotate(open.begin(), open.begin() + 1, open.begin() + (block - oldest + 1));
            }
        }
    }

private:
    static constexpr int SAMPLE_ROWS = 4;  // after the activations: the gradients of the log density and of the colour
    std::vector<Buffer<float>> open;       // the blocks from `oldest` on
    int oldest, color_row, gradient_row;

    float* place(unsigned sample, int row) { return open[sample / BLOCK - oldest].data() + row * BLOCK + sample % BLOCK; }

    // For one ray's samples.
    void blend_backward(const Chunk& chunk, int first, int end, const Teacher& teacher, float step,
                        float inverse_damping) {
        float total[3] = {};
        for (int at = first; at < end; ++at)
            for (int channel = 0; channel < 3; ++channel)
                total[channel] += chunk.samples[at].weight * place(at, color_row)[channel * BLOCK];
        const Rendered grad = teacher.gradient(chunk.samples[first].ray, total);
        BlendBackward blend{grad};
        for (int at = end - 1; at >= first; --at) blend.include(chunk.samples[at]);
        for (int at = end - 1; at >= first; --at) {
            const Blended& sample = chunk.samples[at];
            const float* rows = place(at, color_row);
            const float color[3] = {rows[0], rows[BLOCK], rows[2 * BLOCK]};
            const float nearness = least(sample.distance * inverse_damping, 1.f), damping = nearness * nearness;
            float* gradients = place(at, gradient_row);
            gradients[0] = damping * sample.optical_depth * blend.grad_optical_depth(sample, color, step);
            for (int channel = 0; channel < 3; ++channel)
                gradients[(1 + channel) * BLOCK] = damping * sample.weight * blend.grad.color[channel];
        }
    }
};

// A level's part of a block is too short for the processor to notice that it is read in order.
SHARED void prefetch(const float* values, int count) {
    for (int at = 0; at < count; at += 16) __builtin_prefetch(values + at);
}

using Wave = std::vector<Chunk*>;

void add_level_gradient(const Field& field, const Wave& wave, int level, float* grad_table) {
    with_level_dim(field.grid, [&](auto c) {
        LevelScatter<3, c()> scatter(field.grid, level, grad_table);
        for (Chunk* chunk : wave)
            for (int block = 0; block < chunk->block_count(); ++block) {
                const float* gradients = chunk->features(block) + level * c() * BLOCK;
                prefetch(gradients, c() * BLOCK);
                if (block + 1 < chunk->block_count()) prefetch(chunk->points(block + 1), 3 * BLOCK);
                scatter.add(chunk->points(block), chunk->count_in(block), gradients);
            }
    });
}

void add_weight_gradients(const Field& field, const Tape& tape, const TraceGradients& out) {
    std::vector<float> sums(field.weight_count());
    for (const Chunk& chunk : tape.chunks)
        for (size_t at = 0; !chunk.samples.empty() && at < sums.size(); ++at) sums[at] += chunk.grad_weights[at];
    field.density_network.collect(sums.data(), out.density_network);
    field.color_network.collect(sums.data() + field.density_network.weight_count(), out.color_network);
}

}  // namespace

void trace_backward(const Threads& threads, const Field& field, const Marching& marching, float damping_distance,
                    Tape& tape, const Teacher& teacher, const TraceGradients& out) {
    for (float* grad_rays : {out.origins, out.directions})
        if (grad_rays) std::fill_n(grad_rays, 3 * marching.count, 0.f);
    // A thread owns a level, so no two add to one row, and the sums repeat. Where that would leave threads idle, half
    // of the chunks wait, and go back through the MLPs while the others' gradients are added to the table.
    const int levels = out.table ? field.grid.level_count : 0;
    Wave early, late;
    for (size_t number = 0; number < tape.chunks.size(); ++number)
        if (Chunk& chunk = tape.chunks[number]; !chunk.samples.empty())
            (levels && levels < 2 * threads.count && number % 2 ? late : early).push_back(&chunk);
    const auto differentiate = [&](Chunk& chunk) {
        chunk.grad_weights.resize(field.weight_count());
        std::fill(chunk.grad_weights.begin(), chunk.grad_weights.end(), 0.f);
        thread_local Window window;
        window.slide(field, marching, damping_distance, teacher, chunk, out);
    };
    // The slowest levels go first, and then the `others`.
    const auto scatter = [&](const Wave& wave, size_t others, const auto& other) {
        threads.run(levels + others, [&](int64_t task) {
            if (task < levels)
                add_level_gradient(field, wave, levels - 1 - int(task), out.table);
            else
                other(task - levels);
        }, "scatter");
    };
    threads.run(early.size(), [&](int64_t task) { differentiate(*early[task]); });
    if (!late.empty()) scatter(early, late.size(), [&](int64_t task) { differentiate(*late[task]); });
    scatter(late.empty() ? early : late, 1, [&](int64_t) { add_weight_gradients(field, tape, out); });
}

}  // namespace nerf
