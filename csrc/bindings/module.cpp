// One Python module for each instruction set. Python allocates every output, and no array is ever converted: a write
// to a converted copy would be lost.
#include "../cpu/adam.h"
#include "../cpu/occupancy.h"
#include "arguments.h"
#include "processor.h"

namespace nerf {
void bind_threads(nb::module_& module);
void bind_splats(nb::module_& module);  // in splats.cpp, which is compiled apart
void bind_meshes(nb::module_& module);
void bind_objective(nb::module_& module);
}

using namespace nerf;

namespace {

using std::optional;
template <class Value>
using Cube = Array<Value, -1, -1, -1>;

void check_encoding(const Grid& grid, size_t coordinates, size_t features) {
    require(coordinates == size_t(grid.input_dim), "the points have the wrong number of coordinates");
    require(features == size_t(grid.features()), "the features have the wrong width");
}

void bind_arguments(nb::module_& module) {
    nb::class_<Tape>(module, "Tape").def(nb::init<>());
    using G = GridArguments;
    define_class<G, decltype(G::levels), decltype(G::table), int, float, bool>(module, "Grid");
    using Weights = Array<const float, -1>;
    using Widths = const std::vector<int>&;
    define_class<FieldArguments, const G&, Weights, Widths, Weights, Widths, FieldArguments::Halves>(module, "Field");
    using M = MarchingArguments;
    define_class<M, decltype(M::origins), decltype(M::directions), M::Limit, M::Limit, decltype(M::jitter),
                 decltype(M::bits), decltype(M::gaps), decltype(M::bounds), float, bool>(module, "Marching");
}

void bind_stages(nb::module_& module) {
    define(module, "encode", +[](const Threads& threads, const GridArguments& grid,
                                 const Array<const float, -1, -1>& points, const Array<float, -1, -1>& features) {
        check_encoding(grid.grid, points.shape(1), features.shape(1));
        encode(threads, grid.grid, points.data(), points.shape(0), rows_of(features, points.shape(0)));
    });

    define(module, "encode_backward", +[](const Threads& threads, const GridArguments& grid,
                                          const Array<const float, -1, -1>& points,
                                          const Array<const float, -1, -1>& grad_features,
                                          const optional<Array<float, -1, -1>>& grad_points,
                                          const optional<Array<float, -1, -1>>& grad_table) {
        const int64_t count = points.shape(0);
        check_encoding(grid.grid, points.shape(1), grad_features.shape(1));
        if (grad_points) check_encoding(grid.grid, grad_points->shape(1), grad_features.shape(1));
        encode_backward(threads, grid.grid, points.data(), count, rows_of(grad_features, count),
                        rows_of(grad_points, count), grid.gradient(grad_table));
    });

    define(module, "count_samples", +[](const Threads& threads, const MarchingArguments& rays,
                                        const Array<int64_t, -1>& counts) {
        const Marching marching = rays.checked();
        count_samples(threads, marching, rows_of(counts, marching.count));
    });

    define(module, "write_samples", +[](const Threads& threads, const MarchingArguments& rays,
                                        const Array<const int64_t, -1>& offsets, const Array<int64_t, -1>& ray,
                                        const Array<float, -1, 3>& points, const Array<float, -1>& distance,
                                        const Array<float, -1>& length, const Array<float, -1>& travel) {
        const Marching marching = rays.checked();
        const int64_t *first = rows_of(offsets, marching.count + 1), count = first[marching.count];
        require(*first == 0 && std::is_sorted(first, first + marching.count + 1), "the offsets must rise from 0");
        write_samples(threads, marching, first,
                      {rows_of(ray, count), rows_of(points, count), rows_of(distance, count),
                       rows_of(length, count), rows_of(travel, count)});
    });

    define(module, "adam_step", +[](const Threads& threads, const Flat& values, const Flat& gradient,
                                    const optional<Flat>& mean, const Flat& square, float rate, float mean_decay,
                                    float square_decay, float square_scale, float epsilon, float shrink,
                                    const optional<Array<Half, -1, -1>>& halves) {
        require(!halves || (halves->size() == values.size() && values.size() % 8 == 0),
                "a half copy must have its table's size, which is a multiple of 8");
        const size_t count = values.size(), covered = square.size() * (mean ? 1 : QUAD);
        require(gradient.size() == count && covered == count && (!mean || mean->size() == count),
                "Adam's arrays differ in size");
        adam_step(threads, {rate, mean_decay, square_decay, square_scale, epsilon, shrink}, values.data(),
                  gradient.data(), mean ? mean->data() : nullptr, square.data(), halves ? halves->data() : nullptr, count);
    });
}

void bind_occupancy(nb::module_& module) {
    using Support = Array<const bool, SUPPORT_SIDE, SUPPORT_SIDE, SUPPORT_SIDE>;
    define(module, "wanted_bricks", +[](const Threads& threads, const Support& support,
                                        const optional<Cube<const Byte>>& gaps, const Cube<bool>& wanted) {
        const int side = gaps ? side_of(wanted, *gaps) : side_of(wanted);
        wanted_bricks(threads, support.data(), rows_of(gaps, side), side, wanted.data());
    });

    define(module, "dense_corners", +[](const Threads& threads, const FieldArguments& field, float threshold,
                                        const Cube<const bool>& wanted, const Cube<int64_t>& corners) {
        return dense_corners(threads, field.field, threshold, wanted.data(), side_of(wanted, corners),
                             reinterpret_cast<Bits*>(corners.data()));
    });

    define(module, "occupy", +[](const Threads& threads, const Cube<const int64_t>& corners, const Support& support,
                                 const Array<const float, -1>& edges, const Cube<int64_t>& bits,
                                 const Cube<Byte>& gaps, const Array<float, 2, 3>& bounds) {
        const int side = side_of(corners, bits, gaps);
        occupy(threads, reinterpret_cast<const Bits*>(corners.data()), support.data(), rows_of(edges, side + 1),
               side, reinterpret_cast<Bits*>(bits.data()), gaps.data(), bounds.data());
    });
}

void bind_fused(nb::module_& module) {
    using Out = const Array<float, -1>&;
    define(module, "trace", +[](const Threads& threads, const FieldArguments& field, const MarchingArguments& rays,
                                float stop_transmittance, int shaded_samples, Tape* tape,
                                const optional<Array<float, -1, 3>>& color, Out opacity, Out depth, Out distortion,
                                Out surface) {
        const Marching marching = rays.checked();
        const int64_t count = marching.count;
        require(shaded_samples >= 0, "shaded_samples must not be negative");
        const SampleCounts counts = trace(
            threads, field.field, marching, {stop_transmittance, shaded_samples},
            {rows_of(color, count), rows_of(opacity, count), rows_of(depth, count), rows_of(distortion, count)},
            rows_of(surface, count), tape);
        return std::pair(counts.shaded, counts.evaluated);
    });

    using By = const optional<Array<const float, -1>>&;
    nb::class_<Teacher>(module, "Teacher");
    define(module, "given_gradients", +[](int64_t rays, const optional<Array<const float, -1, 3>>& color, By opacity,
                                          By depth, By distortion) {
        const GivenRayValues grad{rows_of(color, rays), rows_of(opacity, rays), rows_of(depth, rays),
                                  rows_of(distortion, rays)};
        const std::tuple kept(color, opacity, depth, distortion);
        return Teacher{rays, color ? rays : 0, [grad, kept](int64_t ray, const float*) { return grad(ray); }};
    });

    using ByRays = const optional<Array<float, -1, 3>>&;
    define(module, "trace_backward", +[](const Threads& threads, const FieldArguments& given,
                                         const MarchingArguments& rays, float damping_distance, Tape& tape,
                                         const Teacher& teacher, const optional<Array<float, -1, -1>>& grad_table,
                                         Out grad_density_network, Out grad_color_network, ByRays grad_origins,
                                         ByRays grad_directions) {
        const Marching marching = rays.checked();
        const Field& field = given.field;
        const int64_t count = marching.count;
        require(tape.rays == count && tape.field_features == field.feature_count(), "the tape is of another call");
        require(teacher.rays == count, "the gradients are of other rays");
        require(grad_origins.has_value() == grad_directions.has_value(), "the rays' two gradients come together");
        trace_backward(
            threads, field, marching, damping_distance, tape, teacher,
            {given.grid.gradient(grad_table), rows_of(grad_density_network, field.density_network.weight_count()),
             rows_of(grad_color_network, field.color_network.weight_count()), rows_of(grad_origins, count),
             rows_of(grad_directions, count)});
    });
}

}  // namespace

NB_MODULE(NERFCLI_MODULE, module) {
    module.def("processor_features", &processor_features);
    bind_threads(module);
    bind_arguments(module);
    bind_stages(module);
    bind_fused(module);
    bind_splats(module);
    bind_meshes(module);
    bind_occupancy(module);
    bind_objective(module);
}
