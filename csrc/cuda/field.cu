// The standard field, fused: its kernels in the order of a step. It is compiled for one LEVEL_DIM, DENSITY_WIDTHS,
// COLOR_WIDTHS and Value, the type of the table that is read and of the tapes. All arithmetic is in fp32.
// A kernel with a sample to a thread is launched for all that there is room for, and reads how many there are.
#include "field.cuh"
#include "scoring.cuh"
#include "waves.cuh"

using namespace nerf;

constexpr int MIN_SLICE = 64;

// One ray to a thread. The first `pixels` move with their cameras.
KERNEL move_rays(Index count, Index pixels, const Index* camera, Poses poses, const float* origins,
                 const float* directions, float* new_origins, float* new_directions) {
    const Index ray = thread_index(), at = 3 * ray;
    if (ray >= count) return;
    if (ray < pixels) return poses.apply(camera[ray], origins + at, directions + at, new_origins + at, new_directions + at);
    for (int axis = 0; axis < 3; ++axis)
        new_origins[at + axis] = origins[at + axis], new_directions[at + axis] = directions[at + axis];
}

// However many teams there are, they share out the rays. A ray advances in waves of one step for each member.
KERNEL march_waves(Index count, Marching marching, FieldWeights field, const Value* table, float stop_optical_depth,
                   Path* paths, Wave* waves, Index capacity, Counts* counts) {
    if (!Team::takes_part()) return;
    Marcher marcher;
    Index evaluated = 0;
    int steps[TEAM];
    while (true) {
        const int found = marcher.search(marching, paths, counts, steps);
        if (!Team::any(found > 0)) break;
        evaluated += found;
        float optical_depths[TEAM];
        Team::gather(optical_depths, [&](int member) {
            if (member >= found) return 0.f;
            return marching.step * field.density(table, sample_at(marcher.stepping, float(steps[member])).point);
        });
        if (found) marcher.absorb(steps, optical_depths, found, stop_optical_depth, paths, waves, capacity, counts);
    }
    if (Team::leads() && evaluated) fetch_add(&counts->evaluated, evaluated);
}

// One ray to a thread. Places are handed out in rising order, so the rays that fit leave no gaps.
KERNEL resample_waves(Index count, Marching marching, int shaded_samples, Path* paths, const Wave* waves, Sample* samples,
                      Index capacity, Counts* counts) {
    const Index ray = thread_index();
    if (ray >= count || paths[ray].wave < 0) return;
    const Path path = paths[ray];
    const Stepping stepping = marching.stepping(ray);
    Index first = 0;
    int room = 0;
    // The first pass counts, and the second writes. They are one piece of code, so they round alike.
    ROLLED
    for (int pass = 0; pass < 2; ++pass) {
        const auto keep = [&](int number, float step, float optical_depth) {
            if (number >= room) return;
            Sample sample = sample_at(stepping, step);
            sample.travel = step * marching.step, sample.optical_depth = optical_depth, sample.ray = int(ray);
            samples[first + number] = sample;
        };
        room = each_survivor(path, waves, shaded_samples, marching.jitter[2 * ray + 1], keep);
        if (pass || !room) return;
        first = fetch_add(&counts->shaded, room);
        if (first + room > capacity) {
            paths[ray].wave = DROPPED;
            return;
        }
        fetch_add(&counts->kept, room);
        paths[ray].first = int(first), paths[ray].samples = room;
    }
}

// One sample to a thread.
KERNEL shade(Index count, const Counts* counts, FieldWeights field, const Value* table, const Sample* samples,
             const float* directions, Shade* shades, Value* activations) {
    const Index at = thread_index();
    if (at >= counts->kept) return;
    const Sample sample = samples[at];
    Shade result{};
    field.shade(table, sample.point, directions + 3 * Index(sample.ray), result.color, {activations, at, count});
    shades[at] = result;
}

// One ray to a thread, as in the next two.
KERNEL blend(Index count, Shaded shaded, RayValues rendered, float* surface) {
    const Index ray = thread_index();
    if (ray < count) rendered.write(ray, shaded.blend(ray, surface[ray]));
}

KERNEL blend_gradient(Index count, Shaded shaded, GivenRayValues grad, float damping_distance, Shade* grad_shades) {
    const Index ray = thread_index();
    if (ray < count) shaded.blend_backward(ray, grad(ray), damping_distance, grad_shades);
}

// Both of those, with the built-in terms between them. A dropped ray teaches nothing, and nor does its line.
KERNEL blend_and_score(Index count, Shaded shaded, RayValues rendered, float* surface, Scoring scoring,
                       float damping_distance, Shade* grad_shades) {
    const Index ray = thread_index();
    if (ray >= count) return;
    const Rendered own = shaded.blend(ray, surface[ray]);
    rendered.write(ray, own);
    if (shaded.dropped(ray)) return scoring.note(ray, {});
    bool whole = true;
    const Rendered grad = scoring.gradient(ray, own, [&](Index fellow) {
        float unused;
        whole &= !shaded.dropped(fellow);
        return shaded.blend(fellow, unused);
    });
    shaded.blend_backward(ray, whole ? grad : Rendered{}, damping_distance, grad_shades);
}

// One sample to a thread. `grad_features` is [levels, count, LEVEL_DIM]. `grad_points` may be null.
KERNEL shade_gradient(Index count, const Counts* counts, FieldWeights field, const Value* table, const Sample* samples,
                      const Shade* shades, const Shade* grad_shades, Value* activations, Value* gradients,
                      Aligned* grad_features, float* grad_points) {
    const Index at = thread_index();
    if (at >= counts->kept) return;
    const Shade result = shades[at], grad = grad_shades[at];
    float features[FEATURES];
    field.backward(result.color, grad.color, grad.log_density, features, {activations, at, count}, {gradients, at, count});
    using Row = Pack<float, LEVEL_DIM>;
    for (int level = 0; level < field.level_count; ++level)
        reinterpret_cast<Row*>(grad_features)[level * count + at] = Row::of(features + level * LEVEL_DIM);
    if (grad_points) field.point_gradient(table, samples[at].point, features, grad_points + 3 * at);
}

// A thread sums one tile over one slice of the samples, so two loads feed 64 products, and atomics are few.
KERNEL weight_gradient(Index count, int tiles, const Counts* counts, Index capacity, Value* activations,
                       Value* gradients, float* grad_density_network, float* grad_color_network) {
    const Index index = thread_index(), slices = count / tiles;
    const Index each = most<Index>((counts->kept + slices - 1) / slices, MIN_SLICE), first = index / tiles * each;
    if (index >= count || first >= counts->kept) return;
    Tile tile{};
    const int beyond = DensityMLP::find(int(index % tiles), tile);
    float* grad_weights = beyond < 0 ? grad_density_network : grad_color_network;
    if (!grad_weights || (beyond >= 0 && ColorMLP::find(beyond, tile) >= 0)) return;
    float sums[STRIP][STRIP] = {};
    for (Index at = first, end = least(first + each, counts->kept); at < end; ++at) {
        float inputs[STRIP], outputs[STRIP];
        Column{activations, at, capacity}.after(tile.inputs).strip().to(inputs);
        Column{gradients, at, capacity}.after(tile.outputs).strip().to(outputs);
        UNROLL
        for (int row = 0; row < STRIP; ++row) {
            UNROLL
            for (int column = 0; column < STRIP; ++column) sums[row][column] += inputs[row] * outputs[column];
        }
    }
    UNROLL
    for (int row = 0; row < STRIP; ++row) {
        UNROLL
        for (int column = 0; column < STRIP; ++column)
            atomicAdd(grad_weights + tile.weight + row * tile.stride + column, sums[row][column]);
    }
}

// One feature of a sample to a thread: neighbours add to one row, which the cache then takes as one transaction.
// The level is the launch's second dimension, so that one level's rows are in cache at a time.
KERNEL scatter_features(Index count, const Counts* counts, FieldWeights field, const Sample* samples,
                        const float* grad_features, float* grad_table) {
    const Index index = thread_index(), at = index / LEVEL_DIM;
    if (at >= counts->kept) return;
    const float term = grad_features[blockIdx.y * count + index];
    if (term == 0.f) return;
    const Level level = field.levels[blockIdx.y];
    const Cell<3> cell = field.cell(samples[at].point, level);
    unsigned rows[8];
    float terms[8];
    cell.rows(level, rows);
    cell.weights(term, terms);
    UNROLL
    for (int corner = 0; corner < 8; ++corner)
        atomicAdd(grad_table + (Index(level.first) + rows[corner]) * LEVEL_DIM + index % LEVEL_DIM, terms[corner]);
}

// One ray to a thread. With a `camera` for each, the gradients are added to the poses'. Otherwise they are the rays' own.
KERNEL ray_gradient(Index count, Marching marching, const Path* paths, const Sample* samples, const float* grad_points,
                    const Index* camera, const float* unmoved_directions, float* grad_places, float* grad_headings) {
    const Index ray = thread_index();
    if (ray >= count) return;
    const Path path = paths[ray];
    float grad_origin[3] = {}, grad_direction[3] = {}, torque[3];
    for (Index at = path.first; at < path.first + path.samples; ++at) {
        float point[3], gradient[3];
        for (int axis = 0; axis < 3; ++axis) {
            point[axis] = marching.origins[3 * ray + axis] + samples[at].distance * marching.directions[3 * ray + axis];
            gradient[axis] = grad_points[3 * at + axis];
        }
        if (marching.contracted) contract_backward(point, gradient);
        for (int axis = 0; axis < 3; ++axis)
            grad_origin[axis] += gradient[axis], grad_direction[axis] += gradient[axis] * samples[at].distance;
    }
    if (camera) cross_product(unmoved_directions + 3 * ray, grad_direction, torque);
    for (int axis = 0; axis < 3; ++axis) {
        if (camera) {
            atomicAdd(grad_places + 3 * camera[ray] + axis, grad_origin[axis]);
            atomicAdd(grad_headings + 3 * camera[ray] + axis, torque[axis]);
        } else {
            grad_places[3 * ray + axis] = grad_origin[axis], grad_headings[3 * ray + axis] = grad_direction[axis];
        }
    }
}

// Eight cells of a brick, which are one byte of its word, to a thread. It reads the weights themselves, as loading does.
KERNEL dense_corners(Index count, FieldWeights field, const Aligned* table, const float* threshold, float step, int side,
                     const bool* wanted, unsigned char* corners) {
    const Index index = thread_index();
    if (index >= count) return;
    unsigned dense = 0;
    ROLLED
    for (int bit = wanted[index / 8] ? 0 : 8; bit < 8; ++bit) {
        float point[3];
        lowest_corner(int(index / 8), int(index % 8) * 8 + bit, side, 2.f / float(side * BRICK), point);
        dense |= unsigned(field.density(table, point) > *threshold / step) << bit;
    }
    corners[index] = (unsigned char)(dense);
}
