// The built-in terms' gradients and the pose corrections, and the checks of their arguments.
#include "../cpu/objective.h"

#include <tuple>

#include "arguments.h"

namespace nerf {
namespace {

using std::optional;
using Values = Array<const float, -1>;
using Vectors = Array<const float, -1, 3>;
using Cameras = Array<const int64_t, -1>;
using OutVectors = const Array<float, -1, 3>&;

const Index* checked_cameras(const Cameras& camera, int64_t pixels, size_t cameras) {
    const int64_t* numbers = rows_of(camera, pixels);
    uint64_t largest = 0;
    for (int64_t at = 0; at < pixels; ++at) largest = most(largest, uint64_t(numbers[at]));
    require(!pixels || largest < cameras, "a pixel's camera is not among the cameras");
    return reinterpret_cast<const Index*>(numbers);
}

// It keeps the arrays alive.
struct KeptScoring : Scoring {
    std::tuple<Array<float, -1, 3>, Values, Values, Values, Vectors, Cameras, optional<Vectors>, Vectors, optional<Values>,
               Vectors, Values, optional<Values>, optional<Values>>
        kept;
    int64_t cameras;
};

KeptScoring scoring(const Array<float, -1, 3>& color, const Values& opacity, const Values& depth, const Values& distortion,
                    const Vectors& directions, const Cameras& camera, const optional<Vectors>& log_gain,
                    const Vectors& target, const optional<Values>& alpha, const Vectors& background, const Values& weight,
                    const optional<Values>& distance, const optional<Values>& opacity_weight, float huber_knee,
                    float silhouette_weight, float distortion_weight, float depth_weight, int line_rays,
                    float line_weight, float line_knee, float scale) {
    const int64_t count = color.shape(0), pixels = target.shape(0), cameras = log_gain ? log_gain->shape(0) : 0;
    require(count <= INT_MAX && 0 <= line_rays && line_rays <= count - pixels && line_rays % 3 == 0,
            "there must be a ray for each pixel, and those of lines come in threes");
    const Terms terms{int(count), int(pixels), rows_of(directions, count),
                      log_gain ? checked_cameras(camera, pixels, cameras) : nullptr, rows_of(log_gain, cameras),
                      target.data(), rows_of(alpha, pixels), rows_of(background, pixels), rows_of(weight, pixels),
                      rows_of(distance, pixels), rows_of(opacity_weight, count),
                      huber_knee, silhouette_weight, distortion_weight, depth_weight,
                      line_rays, line_weight, line_knee};
    return {{terms, {color.data(), rows_of(opacity, count), rows_of(depth, count), rows_of(distortion, count)}, scale},
            {color, opacity, depth, distortion, directions, camera, log_gain, target, alpha, background, weight, distance,
             opacity_weight},
            cameras};
}

void errors_of(const Threads& threads, const KeptScoring& of, OutVectors errors,
               const optional<Array<float, -1, 3>>& grad_log_gain) {
    require(of.terms.log_gain || !grad_log_gain, "the gains' gradient needs the gains");
    pixel_errors(threads, of, rows_of(errors, of.terms.pixels), rows_of(grad_log_gain, of.cameras));
}

// It fills in the colour of each ray that it is asked about.
Teacher teacher_of(const KeptScoring& of) {
    return {of.terms.rays, of.terms.pixels, [of](int64_t ray, const float* color) {
                std::copy_n(color, 3, std::get<0>(of.kept).data() + 3 * ray);
                return of.gradient(ray);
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

}  // namespace

void bind_objective(nb::module_& module) {
    nb::class_<KeptScoring>(module, "Scoring").def("teacher", teacher_of);
    define(module, "scoring", scoring);
    define(module, "pixel_errors", errors_of);
    define(module, "move_rays", moved_rays);
    define(module, "add_pose_gradients", pose_gradients);
}

}  // namespace nerf
