// One Python module for each instruction set. Python allocates every output, and no array is ever converted: a write
// to a converted copy would be lost.
#include "../cpu/adam.h"
#include "arguments.h"
#include "processor.h"

namespace nerf {
void bind_threads(nb::module_& module);
void bind_splats(nb::module_& module);  // in splats.cpp, which is compiled apart
void bind_occupancy(nb::module_& module);
void bind_objective(nb::module_& module);
}

using namespace nerf;

namespace {

using std::optional;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

auto exact(const char* name) { return nb::arg(name).noconvert(); }
auto exact_or_none(const char* name) { return nb::arg(name).noconvert().none(); }

void check_encoding(const Grid& grid, size_t coordinates, size_t features) {
    require(coordinates == size_t(grid.input_dim), "the points have the wrong number of coordinates");
    require(features == size_t(grid.features()), "the features have the wrong width");
}

void bind_arguments(nb::module_& module) {
    nb::class_<Tape>(module, "Tape").def(nb::init<>());
    nb::class_<GridArguments>(module, "Grid")
        .def(nb::init<decltype(GridArguments::levels), decltype(GridArguments::table), int, float, bool>(),
             exact("levels"), exact("table"), exact("input_dim"), nb::arg("shift"), exact("smooth"));
    using Widths = const std::vector<int>&;
    nb::class_<FieldArguments>(module, "Field")
        .def(nb::init<const GridArguments&, Array<const float, -1>, Widths, Array<const float, -1>, Widths,
                      FieldArguments::Halves>(),
             exact("grid"), exact("density"), exact("density_widths"), exact("color"), exact("color_widths"),
             exact_or_none("halves"));
    using M = MarchingArguments;
    nb::class_<M>(module, "Marching")
        .def(nb::init<decltype(M::origins), decltype(M::directions), M::Limit, M::Limit, decltype(M::jitter),
                      decltype(M::bits), decltype(M::gaps), decltype(M::bounds), float, bool>(),
             exact("origins"), exact("directions"), exact_or_none("near"), exact_or_none("far"), exact("jitter"),
             exact("bits"), exact("gaps"), exact("bounds"), nb::arg("step"), exact("contracted"));
}

void bind_stages(nb::module_& module) {
    module.def(
        "encode",
        [](const Threads& threads, const GridArguments& grid, const Array<const float, -1, -1>& points,
           const Array<float, -1, -1>& features) {
            check_encoding(grid.grid, points.shape(1), features.shape(1));
            encode(threads, grid.grid, points.data(), points.shape(0), rows_of(features, points.shape(0)));
        },
        exact("threads"), exact("grid"), exact("points"), exact("features"), Unlocked());

    module.def(
        "encode_backward",
        [](const Threads& threads, const GridArguments& grid, const Array<const float, -1, -1>& points,
           const Array<const float, -1, -1>& grad_features, const optional<Array<float, -1, -1>>& grad_points,
           const optional<Array<float, -1, -1>>& grad_table) {
            const int64_t count = points.shape(0);
            check_encoding(grid.grid, points.shape(1), grad_features.shape(1));
            if (grad_points) check_encoding(grid.grid, grad_points->shape(1), grad_features.shape(1));
            encode_backward(threads, grid.grid, points.data(), count, rows_of(grad_features, count),
                            rows_of(grad_points, count), grid.gradient(grad_table));
        },
        exact("threads"), exact("grid"), exact("points"), exact("grad_features"), exact_or_none("grad_points"),
        exact_or_none("grad_table"), Unlocked());

    module.def(
        "count_samples",
        [](const Threads& threads, const MarchingArguments& rays, const Array<int64_t, -1>& counts) {
            const Marching marching = rays.checked();
            count_samples(threads, marching, rows_of(counts, marching.count));
        },
        exact("threads"), exact("marching"), exact("counts"), Unlocked());

    module.def(
        "write_samples",
        [](const Threads& threads, const MarchingArguments& rays, const Array<const int64_t, -1>& offsets,
           const Array<int64_t, -1>& ray, const Array<float, -1, 3>& points, const Array<float, -1>& distance,
           const Array<float, -1>& length, const Array<float, -1>& travel) {
            const Marching marching = rays.checked();
            const int64_t *first = rows_of(offsets, marching.count + 1), count = first[marching.count];
            require(*first == 0 && std::is_sorted(first, first + marching.count + 1), "the offsets must rise from 0");
            write_samples(threads, marching, first,
                          {rows_of(ray, count), rows_of(points, count), rows_of(distance, count),
                           rows_of(length, count), rows_of(travel, count)});
        },
        exact("threads"), exact("marching"), exact("offsets"), exact("ray"), exact("points"), exact("distance"),
        exact("length"), exact("travel"), Unlocked());

    module.def(
        "adam_step",
        [](const Threads& threads, const Flat& values, const Flat& gradient, const Flat& mean, const Flat& square,
           float rate, float mean_decay, float square_decay, float square_scale, float epsilon, float shrink,
           const optional<Array<Half, -1, -1>>& halves) {
            require(!halves || (halves->size() == values.size() && values.size() % 8 == 0),
                    "a half copy must have its table's size, which is a multiple of 8");
            for (const Flat* other : {&gradient, &mean, &square})
                require(other->size() == values.size(), "Adam's arrays differ in size");
            adam_step(threads, {rate, mean_decay, square_decay, square_scale, epsilon, shrink}, values.data(),
                      gradient.data(), mean.data(), square.data(), halves ? halves->data() : nullptr, values.size());
        },
        exact("threads"), exact("values"), exact("gradient"), exact("mean"), exact("square"), nb::arg("rate"),
        nb::arg("mean_decay"), nb::arg("square_decay"), nb::arg("square_scale"), nb::arg("epsilon"), nb::arg("shrink"),
        exact_or_none("halves"), Unlocked());
}

void bind_fused(nb::module_& module) {
    using Out = const Array<float, -1>&;
    module.def(
        "trace",
        [](const Threads& threads, const FieldArguments& field, const MarchingArguments& rays, float stop_transmittance,
           int shaded_samples, Tape* tape, const optional<Array<float, -1, 3>>& color, Out opacity, Out depth,
           Out distortion, Out surface) {
            const Marching marching = rays.checked();
            const int64_t count = marching.count;
            require(shaded_samples >= 0, "shaded_samples must not be negative");
            const SampleCounts counts = trace(
                threads, field.field, marching, {stop_transmittance, shaded_samples},
                {rows_of(color, count), rows_of(opacity, count), rows_of(depth, count), rows_of(distortion, count)},
                rows_of(surface, count), tape);
            return std::pair(counts.shaded, counts.evaluated);
        },
        exact("threads"), exact("field"), exact("marching"), nb::arg("stop_transmittance"), exact("shaded_samples"),
        nb::arg("tape").none(), exact_or_none("color"), exact("opacity"), exact("depth"), exact("distortion"),
        exact("surface"), Unlocked());

    using By = const optional<Array<const float, -1>>&;
    nb::class_<Teacher>(module, "Teacher");
    module.def(
        "given_gradients",
        [](int64_t rays, const optional<Array<const float, -1, 3>>& color, By opacity, By depth, By distortion) {
            const RayValues<const float> grad{rows_of(color, rays), rows_of(opacity, rays), rows_of(depth, rays),
                                              rows_of(distortion, rays)};
            return Teacher{rays, color ? rays : 0, [grad, kept = std::tuple(color, opacity, depth, distortion)](int64_t ray, const float*) {
                const auto at = [](const float* values, int64_t place) { return values ? values[place] : 0.f; };
                return Rendered{{at(grad.color, 3 * ray), at(grad.color, 3 * ray + 1), at(grad.color, 3 * ray + 2)},
                                at(grad.opacity, ray), at(grad.depth, ray), at(grad.distortion, ray)};
            }};
        },
        exact("rays"), exact_or_none("color"), exact_or_none("opacity"), exact_or_none("depth"), exact_or_none("distortion"));

    using ByRays = const optional<Array<float, -1, 3>>&;
    module.def(
        "trace_backward",
        [](const Threads& threads, const FieldArguments& given, const MarchingArguments& rays, float damping_distance,
           Tape& tape, const Teacher& teacher, const optional<Array<float, -1, -1>>& grad_table, Out grad_density_network,
           Out grad_color_network, ByRays grad_origins, ByRays grad_directions) {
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
        },
        exact("threads"), exact("field"), exact("marching"), nb::arg("damping_distance"), exact("tape"),
        exact("teacher"), exact_or_none("grad_table"), exact("grad_density_network"),
        exact("grad_color_network"), exact_or_none("grad_origins"), exact_or_none("grad_directions"), Unlocked());
}

}  // namespace

NB_MODULE(NERFCLI_MODULE, module) {
    module.def("processor_features", &processor_features);
    bind_threads(module);
    bind_arguments(module);
    bind_stages(module);
    bind_fused(module);
    bind_splats(module);
    bind_occupancy(module);
    bind_objective(module);
}
