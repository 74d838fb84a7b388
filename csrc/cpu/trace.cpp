#include "trace.h"

#include "packet.h"

namespace nerf {
namespace {

constexpr int CHUNKS_FOR_A_THREAD = 4, RAYS_IN_A_RENDERED_CHUNK = 1024;

// Chunks get smaller towards the end, so that the threads finish together. They go from the last ray to the first,
// since a step's last rays are the further ones, which cost too little to even anything out.
int64_t end_ray(int64_t chunk, int64_t chunks, int64_t rays) {
    const double left = double(chunks - chunk) / double(chunks);
    return int64_t(double(rays) * left * left);
}

// Gathers samples until there is a block of them. If there are `ray_colors`, it shades the block and adds to those.
class Shader {
public:
    int64_t shaded = 0;

    Shader(const Field& of, Chunk& into, bool recording, float* ray_colors)
        : field(of), chunk(into), records(recording), colors(ray_colors), width(of.feature_count()) {
        chunk.samples.clear();
        start_block();
    }

    void add(const Packet& packet, const Packet::Ray& ray, int number, const Blended& blended) {
        chunk.samples.push_back({blended, int(ray.number)});
        const float* from = packet.features(number);
        for (int at = 0; at < width; at += LANES) store(features + count * width + at, load(from + at));
        for (int axis = 0; axis < 3; ++axis) {
            directions[axis * BLOCK + count] = ray.marcher.stepping.direction[axis];
            points[axis * BLOCK + count] = packet.coordinate(number, axis);
        }
        if (++count < BLOCK) return;
        flush();
        start_block();
    }

    void flush() {
        if (!count) return;
        // The backward pass sums over whole blocks, so what is unused must be finite.
        std::fill(features + count * width, features + BLOCK * width, 0.f);
        for (int axis = 0; axis < 3; ++axis) {
            std::fill(directions + axis * BLOCK + count, directions + (axis + 1) * BLOCK, 0.f);
            std::fill(points + axis * BLOCK + count, points + (axis + 1) * BLOCK, 0.f);
        }
        if (colors) shade();
        shaded += count;
        if (records)
            ++block;
        else
            chunk.samples.clear();
    }

private:
    const Field& field;
    Chunk& chunk;
    const bool records;
    float *colors, *points, *directions, *features;
    const int width;
    int block = 0, count = 0;

    void start_block() {
        if (int(chunk.blocks.size()) == block) chunk.blocks.emplace_back();
        chunk.blocks[block].resize((6 + width) * BLOCK);
        points = chunk.points(block);
        directions = chunk.directions(block);
        features = chunk.features(block);
        count = 0;
    }

    void shade() {
        thread_local Buffer<float> activations;
        activations.resize(field.rows() * BLOCK);
        field.shade(features, directions, count, activations.data());
        const float* color = activations.data() + field.color_row() * BLOCK;
        for (int at = 0; at < count; ++at) {
            const Chunk::Sample& sample = chunk.samples[block * BLOCK + at];
            for (int channel = 0; channel < 3; ++channel)
                colors[3 * size_t(sample.ray) + channel] += sample.weight * color[channel * BLOCK + at];
        }
    }
};

// Passes on the samples that a mark falls in. Each stands in for those dropped before it, the last for those after it
// too.
Blend resample(const Packet& packet, const Packet::Ray& ray, const Marching& marching, int shaded_samples, Shader& shader) {
    const Marks marks(ray.opacity, shaded_samples, marching.jitter[2 * ray.number + 1]);
    Blend blend;
    float passed = 0.f, optical_depth = 0.f, opacity = 0.f;
    for (int left = ray.samples, number = ray.first_sample; left; number = packet.sample(number).next) {
        const Packet::Sample& sample = packet.sample(number);
        --left;
        if (shaded_samples && left) {
            const float now = marks.passed(sample.opacity);
            if (now <= passed) continue;
            passed = now;
            if (passed == marks.count) left = 0;
        }
        const float end_optical_depth = left ? sample.optical_depth : ray.optical_depth,
                    end_opacity = left ? sample.opacity : ray.opacity;
        const Blended blended{least(MAX_OPTICAL_DEPTH, end_optical_depth - optical_depth), end_opacity - opacity,
                              1.f - end_opacity, sample.distance, sample.step * marching.step};
        blend.add(blended, sample.length, marching.step);
        shader.add(packet, ray, number, blended);
        optical_depth = end_optical_depth;
        opacity = end_opacity;
    }
    return blend;
}

}  // namespace

SampleCounts trace(const Threads& threads, const Field& field, const Marching& marching, const Shading& shading,
                   const RayValues& out, float* surface, Tape* tape) {
    int64_t chunks = (threads.count + 1) * CHUNKS_FOR_A_THREAD;
    if (tape) {
        tape->chunks.resize(chunks);
        tape->rays = marching.count;
        tape->field_features = field.feature_count();
    } else {
        chunks = most(chunks, int64_t(marching.count) / RAYS_IN_A_RENDERED_CHUNK);
    }
    std::atomic<int64_t> shaded{0}, evaluated{0};
    threads.run(chunks, [&](int64_t chunk) {
        const int64_t first = end_ray(chunk + 1, chunks, marching.count), end = end_ray(chunk, chunks, marching.count);
        thread_local Packet threads_packet;
        thread_local Chunk unrecorded;
        Packet& packet = threads_packet;
        if (out.color) std::fill(out.color + 3 * first, out.color + 3 * end, 0.f);
        for (float* values : {out.opacity, out.depth, out.distortion, surface})
            std::fill(values + first, values + end, 0.f);
        Shader shader(field, tape ? tape->chunks[chunk] : unrecorded, tape, out.color);
        for (int64_t next = first; next < end;) {
            packet.march(field, marching, -logf(shading.stop_transmittance), next, end);
            evaluated += packet.evaluated;
            for (int at = 0; at < packet.ray_count; ++at) {
                const Packet::Ray& ray = packet.rays[at];
                const Blend blend = resample(packet, ray, marching, shading.shaded_samples, shader);
                out.opacity[ray.number] = blend.opacity;
                out.depth[ray.number] = blend.depth;
                out.distortion[ray.number] = blend.distortion;
                surface[ray.number] = blend.surface;
            }
        }
        shader.flush();
        shaded += shader.shaded;
    });
    return {shaded, evaluated};
}

}  // namespace nerf
