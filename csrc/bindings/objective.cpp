// The built-in terms' gradients and the pose corrections, and the checks of their arguments.
#include "../cpu/objective.h"

#include <nanobind/stl/tuple.h>

#include "arguments.h"

namespace nerf {
namespace {

using std::optional;
using Values = Array<const float, -1>;
using Vectors = Array<const float, -1, 3>;
using Cameras = Array<const int64_t, -1>;
using Span = std::tuple<int, int, double>;  // without conversion, a float refuses what it would have to round
using OutValues = const Array<float, -1>&;
using OutVectors = const Array<float, -1, 3>&;

const Index* checked_cameras(const Cameras& camera, int64_t pixels, size_t cameras) {
    const int64_t* numbers = rows_of(camera, pixels);
    uint64_t largest = 0;
    for (int64_t at = 0; at < pixels; ++at) largest = most(largest, uint64_t(numbers[at]));
    require(!pixels || largest < cameras, "a pixel's camera is not among the cameras");
    return reinterpret_cast<const Index*>(numbers);
}

Probes checked_probes(const Span& span, int64_t pixels, int64_t rays, int together = 1) {
    const auto [first, end, weight] = span;
    require(first == end || (pixels <= first && first < end && end <= rays && (end - first) % together == 0),
            "probes must follow the pixels, and those of flatness come in threes");
    return {first, end, float(weight)};
}

// The terms, with the rays that they judge. It keeps their arrays alive.
struct Scoring {
    std::tuple<Array<float, -1, 3>, Values, Values, Values, Vectors, Vectors, optional<Values>, Vectors, Values,
               optional<Values>, optional<Array<const bool, -1>>, Cameras, optional<Vectors>>
        kept;
    int64_t count, cameras;
    RayValues<const float> rendered;
    float* color;
    const float* directions;
    Terms terms;
    float scale;
};

Scoring scoring(const Array<float, -1, 3>& color, const Values& opacity, const Values& depth, const Values& distortion,
                const Vectors& directions, const Vectors& target, const optional<Values>& alpha, const Vectors& background,
                const Values& weight, const optional<Values>& distance, const optional<Array<const bool, -1>>& is_sky,
                const Cameras& camera, const optional<Vectors>& log_gain, double distortion_weight, double depth_weight,
                const Span& free_space, const Span& surface, const Span& clearance, const Span& flatness, double scale) {
    const int64_t count = color.shape(0), pixels = target.shape(0), cameras = log_gain ? log_gain->shape(0) : 0;
    require(pixels <= count && count <= INT_MAX, "there must be a ray for each pixel");
    const Terms terms{int(pixels),
                      target.data(),
                      rows_of(alpha, pixels),
                      rows_of(background, pixels),
                      rows_of(weight, pixels),
                      rows_of(distance, pixels),
                      rows_of(is_sky, pixels),
                      log_gain ? checked_cameras(camera, pixels, cameras) : nullptr,
                      log_gain ? log_gain->data() : nullptr,
                      float(distortion_weight),
                      float(depth_weight),
                      checked_probes(free_space, pixels, count),
                      checked_probes(surface, pixels, count),
                      checked_probes(clearance, pixels, count),
                      checked_probes(flatness, pixels, count, 3)};
    return {{color, opacity, depth, distortion, directions, target, alpha, background, weight, distance, is_sky, camera,
             log_gain},
            count,
            cameras,
            {color.data(), rows_of(opacity, count), rows_of(depth, count), rows_of(distortion, count)},
            color.data(),
            rows_of(directions, count),
            terms,
            float(scale)};
}

void score_rays(const Threads& threads, const Scoring& of, const optional<Array<float, -1, 3>>& grad_color,
                const optional<Array<float, -1>>& grad_opacity, const optional<Array<float, -1>>& grad_depth,
                const optional<Array<float, -1>>& grad_distortion, OutValues squared_error, OutVectors grad_exposed,
                const optional<Array<float, -1, 3>>& grad_log_gain) {
    require(of.terms.log_gain || !grad_log_gain, "the gains' gradient needs the gains");
    require(!grad_color || (grad_opacity && grad_depth && grad_distortion), "the rays' four gradients come together");
    score(threads, of.terms, of.rendered, of.directions, of.count, of.scale,
          {{rows_of(grad_color, of.count), rows_of(grad_opacity, of.count), rows_of(grad_depth, of.count),
            rows_of(grad_distortion, of.count)},
           rows_of(squared_error, of.terms.pixels),
           rows_of(grad_exposed, of.terms.pixels),
           rows_of(grad_log_gain, of.cameras)});
}

// It fills in the colour of each ray that it is asked about.
Teacher teacher_of(const Scoring& of) {
    return {of.count, of.terms.pixels, [of](int64_t ray, const float* color) {
                std::copy_n(color, 3, of.color + 3 * ray);
                PixelLoss unused;
                return ray_gradient(of.terms, of.rendered, of.directions, ray, of.scale, unused);
            }};
}

void moved_rays(const Threads& threads, const Cameras& camera, const Vectors& turn, const Vectors& move,
                const Vectors& origins, const Vectors& directions, OutVectors new_origins, OutVectors new_directions) {
    const int64_t count = origins.shape(0), pixels = camera.shape(0);
    require(pixels <= count, "there must be a ray for each pixel");
    move_rays(threads, {turn.data(), rows_of(move, turn.shape(0))}, checked_cameras(camera, pixels, turn.shape(0)), pixels,
              count, origins.data(), rows_of(directions, count), rows_of(new_origins, count),
              rows_of(new_directions, count));
}

void pose_gradients(const Threads& threads, const Cameras& camera, const Vectors& directions, const Vectors& grad_origins,
                    const Vectors& grad_directions, OutVectors grad_turn, OutVectors grad_move) {
    const int64_t count = directions.shape(0), pixels = camera.shape(0);
    require(pixels <= count, "there must be a ray for each pixel");
    add_pose_gradients(threads, checked_cameras(camera, pixels, grad_turn.shape(0)), pixels, directions.data(),
                       rows_of(grad_origins, count), rows_of(grad_directions, count), grad_turn.data(),
                       rows_of(grad_move, grad_turn.shape(0)));
}

// No argument is converted, and only an optional one may be None.
template <class Result, class... Parameters>
void define(nb::module_& module, const char* name, Result (*function)(Parameters...)) {
    module.def(name, function, ((void)sizeof(Parameters), nb::arg().noconvert())...,
               nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

void bind_objective(nb::module_& module) {
    nb::class_<Scoring>(module, "Scoring").def("teacher", teacher_of);
    define(module, "scoring", scoring);
    define(module, "score", score_rays);
    define(module, "move_rays", moved_rays);
    define(module, "add_pose_gradients", pose_gradients);
}

}  // namespace nerf
