#include "objective.h"

namespace nerf {
namespace {

constexpr int RAYS_IN_A_PART = 256;

// Sums of three numbers for each camera. A camera's pixels come together, so a part of the rays has few runs, and
// adding those up on one thread costs next to nothing.
class CameraSums {
public:
    explicit CameraSums(int64_t rays) : parts((rays + RAYS_IN_A_PART - 1) / RAYS_IN_A_PART) {}

    void add(int64_t ray, Index camera, const float* terms) {
        std::vector<Run>& runs = parts[ray / RAYS_IN_A_PART];
        if (runs.empty() || runs.back().camera != camera) runs.push_back({camera, {}});
        for (int at = 0; at < 3; ++at) runs.back().sums[at] += terms[at];
    }

    void add_to(float* totals, float scale) const {
        for (const std::vector<Run>& runs : parts)
            for (const Run& run : runs)
                for (int at = 0; at < 3; ++at) totals[3 * run.camera + at] += scale * run.sums[at];
    }

private:
    struct Run {
        Index camera;
        float sums[3];
    };
    std::vector<std::vector<Run>> parts;
};

}  // namespace

void pixel_errors(const Threads& threads, const Scoring& scoring, float* errors, float* grad_log_gain) {
    const Terms& terms = scoring.terms;
    CameraSums gains(terms.pixels);
    threads.run_in_parts(terms.pixels, RAYS_IN_A_PART, [&](int64_t first, int64_t end) {
        for (int64_t ray = first; ray < end; ++ray) {
            PixelLoss loss;
            terms.pixel_gradient(ray, scoring.rendered(ray), loss);
            std::copy_n(loss.error, 3, errors + 3 * ray);
            if (grad_log_gain) gains.add(ray, terms.camera[ray], loss.grad_log_gain);
        }
    });
    gains.add_to(grad_log_gain, scoring.scale);
}

void move_rays(const Threads& threads, const Poses& poses, const Index* camera, int64_t pixels, int64_t count,
               const float* origins, const float* directions, float* new_origins, float* new_directions) {
    threads.run_in_parts(count, 4 * RAYS_IN_A_PART, [&](int64_t first, int64_t end) {
        std::copy(origins + 3 * first, origins + 3 * end, new_origins + 3 * first);
        std::copy(directions + 3 * first, directions + 3 * end, new_directions + 3 * first);
        for (int64_t ray = first; ray < least(end, pixels); ++ray)
            poses.apply(camera[ray], origins + 3 * ray, directions + 3 * ray, new_origins + 3 * ray,
                        new_directions + 3 * ray);
    });
}

void add_pose_gradients(const Threads& threads, const Index* camera, int64_t pixels, const float* directions,
                        const float* grad_origins, const float* grad_directions, float* grad_turn, float* grad_move) {
    CameraSums turns(pixels), moves(pixels);
    threads.run_in_parts(pixels, RAYS_IN_A_PART, [&](int64_t first, int64_t end) {
        for (int64_t ray = first; ray < end; ++ray) {
            float torque[3];
            cross_product(directions + 3 * ray, grad_directions + 3 * ray, torque);
            turns.add(ray, camera[ray], torque);
            moves.add(ray, camera[ray], grad_origins + 3 * ray);
        }
    });
    turns.add_to(grad_turn, 1.f);
    moves.add_to(grad_move, 1.f);
}

}  // namespace nerf
