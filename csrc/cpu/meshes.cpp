#include "meshes.h"

#include <cmath>
#include <cstring>
#include <vector>

namespace nerf::meshes {
namespace {

constexpr int BLOCK = 128;  // points that are tested against a view's frustum together
constexpr int TAPS = 9;     // of the search for an outline

inline Four vector_of(const Point& p, float last = 0) { return Four{p.x, p.y, p.z, last}; }
inline float dot3(Four a, Four b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
inline float dot4(Four a, Four b) { return dot3(a, b) + a[3] * b[3]; }
inline float squared(float value) { return value * value; }

struct Projected {
    float x, y, depth;

    Projected(const Camera& camera, Four point) : depth(dot4(camera.rows[2], point)) {
        x = dot4(camera.rows[0], point) / depth, y = dot4(camera.rows[1], point) / depth;
    }

    bool within(const Sheet& sheet, float border) const {
        return depth > 0 && x >= border && y >= border && x < sheet.width - border && y < sheet.height - border;
    }

    // The pixels that it moves as the point moves along a vector.
    void moved(const Camera& camera, Four along, float& dx, float& dy) const {
        const float deeper = dot3(camera.rows[2], along);
        dx = (dot3(camera.rows[0], along) - x * deeper) / depth;
        dy = (dot3(camera.rows[1], along) - y * deeper) / depth;
    }
};

// Where a place falls between the centres of `count` samples, which are at least two.
struct Between {
    int first;
    float share;

    Between(float place, int64_t count) {
        place = std::min(std::max(0.f, place - .5f), count - 1.f);
        first = std::min(int(place), int(count) - 2), share = place - first;
    }
};

struct Sample {
    Four value, along_x, along_y;

    Sample(const Photos& photos, const Sheet& sheet, float x, float y) {
        typedef uint8_t Bytes __attribute__((vector_size(4)));
        typedef int Whole __attribute__((vector_size(16)));
        const Between column(x, sheet.width), row(y, sheet.height);
        const auto at = [&](int right, int down) {
            Bytes bytes;
            const int64_t pixel = sheet.start + (row.first + down) * sheet.width + column.first + right;
            std::memcpy(&bytes, photos.pixels + 4 * pixel, 4);
            return __builtin_convertvector(Whole{bytes[0], bytes[1], bytes[2], bytes[3]}, Four) * (1.f / 255);
        };
        const Four top = at(0, 0), bottom = at(0, 1), upper = at(1, 0) - top, lower = at(1, 1) - bottom;
        along_x = upper + row.share * (lower - upper);
        along_y = bottom - top + column.share * (lower - upper);
        value = top + column.share * upper + row.share * along_y;
    }
};

inline float depth_at(const Views& views, const Sheet& sheet, float x, float y) {
    const int64_t column = std::clamp<int64_t>(x, 0, sheet.width - 1), row = std::clamp<int64_t>(y, 0, sheet.height - 1);
    return views.depths[sheet.start + row * sheet.width + column];
}

inline int64_t tile_at(int64_t view, const Sheet& sheet, const Projected& at, int64_t side) {
    const auto along = [&](float place, int64_t size) { return std::min<int64_t>(place / size * side, side - 1); };
    return (view * side + along(at.y, sheet.height)) * side + along(at.x, sheet.width);
}

inline void add_shift(Tally& tally, Four point, float xx, float xy, float yy, float x, float y) {
    tally.place += point * (xx + yy);
    tally.xx += xx, tally.xy += xy, tally.yy += yy, tally.x += x, tally.y += y;
}

// The views that may have some of these points in frame.
std::vector<int> framing(const Views& views, const Surface& surface, int64_t first, int64_t end) {
    const auto point_at = [&](int64_t i) { return vector_of(surface.points[i], 1); };
    const Four middle = point_at((first + end) / 2);
    float radius = 0;
    for (int64_t i = first; i < end; ++i) radius = std::max(radius, dot3(point_at(i) - middle, point_at(i) - middle));
    std::vector<int> found;
    for (int view = 0; view < views.count; ++view) {
        const Four* rows = views.cameras[view].rows;
        const float width = views.sheets[view].width, height = views.sheets[view].height;
        const auto beyond = [&](Four plane) {
            return dot4(plane, middle) < -1.01f * std::sqrt(radius * dot3(plane, plane));
        };
        if (!(beyond(rows[0]) || beyond(rows[1]) || beyond(width * rows[2] - rows[0]) ||
              beyond(height * rows[2] - rows[1])))
            found.push_back(view);
    }
    return found;
}

// Calls `work(first, end, the part's tallies)` for each block of items. The parts take turns at the blocks.
template <class Work>
void in_blocks(const Threads& threads, int64_t items, const Views& views, const Tallies& tallies, const Work& work) {
    threads.run(tallies.parts, [&](int64_t part) {
        Tally* own = tallies.values + part * views.count * tallies.side * tallies.side;
        for (int64_t first = part * BLOCK; first < items; first += tallies.parts * BLOCK)
            work(first, std::min(items, first + BLOCK), own);
    });
}

// What one view shows of a point. Slopes and slides are along two tangents of the surface.
struct Sight {
    Four color, slope[2];
    float slide[2];    // how far the place that the view shows moves, as the point moves along its normal
    float step[2][2];  // the pixels for a unit along each tangent
    float prior, weight;
    int64_t tile;
};

bool sighted(const Photos& photos, int view, Four point, Four normal, const Four tangents[2],
             const Correction* corrections, int64_t side, const Rules& rules, Sight& sight) {
    const Camera& camera = photos.cameras[view];
    const Sheet& sheet = photos.sheets[view];
    const Four toward = camera.eye - point;
    const float ahead = dot3(toward, normal), square = dot3(toward, toward);
    if (!(ahead > 0 && ahead * ahead > squared(rules.least_cosine) * square)) return false;
    const Projected at(camera, point);
    if (!at.within(sheet, 0)) return false;
    const float cosine = ahead / std::sqrt(square), slack = rules.tolerance / cosine;
    if (at.depth > depth_at(photos, sheet, at.x, at.y) + slack) return false;

    const Between column(at.x / sheet.width * side, side), row(at.y / sheet.height * side, side);
    const Correction* near = corrections + (view * side + row.first) * side + column.first;
    const auto mixed = [&](Four Correction::*part) {
        const Four top = near[0].*part + column.share * (near[1].*part - near[0].*part);
        return top + row.share * (near[side].*part + column.share * (near[side + 1].*part - near[side].*part) - top);
    };
    const Four color = mixed(&Correction::color), shift = mixed(&Correction::shift);
    const Sample sample(photos, sheet, at.x + shift[0] * sheet.width, at.y + shift[1] * sheet.height);
    const float alpha = sample.value[3];
    if (alpha < .5f) return false;

    sight.color = sample.value / alpha - color;
    sight.prior = (cosine - rules.least_cosine) * cosine * squared(alpha) * color[3];
    if (const float by = rules.margin) {
        const float around[] = {depth_at(photos, sheet, at.x - by, at.y), depth_at(photos, sheet, at.x + by, at.y),
                                depth_at(photos, sheet, at.x, at.y - by), depth_at(photos, sheet, at.x, at.y + by)};
        const float bend = std::fabs(around[0] + around[1] - 2 * at.depth) + std::fabs(around[2] + around[3] - 2 * at.depth);
        sight.prior *= .2f + .8f / (1 + squared(bend / (4 * by * slack)));
    }
    for (int k = 0; k < 2 && !rules.squarings; ++k) {
        at.moved(camera, tangents[k], sight.step[k][0], sight.step[k][1]);
        sight.slope[k] = sample.along_x * sight.step[k][0] + sample.along_y * sight.step[k][1];
        sight.slide[k] = dot3(toward, tangents[k]) / ahead;
    }
    sight.weight = sight.prior, sight.tile = tile_at(view, sheet, at, side);
    return true;
}

Agreement agreement_of(Four point, Sight* sights, int count, const Rules& rules, Tally* tallies) {
    Four mean;
    float total, variance = 0;
    const auto average = [&] {
        mean = Four{}, total = 1e-30f;
        for (int i = 0; i < count; ++i) mean += sights[i].weight * sights[i].color, total += sights[i].weight;
        mean /= total;
    };
    average();
    for (int round = 0; round < 2; ++round) {
        variance = 0;
        for (int i = 0; i < count; ++i) variance += sights[i].weight * dot3(sights[i].color - mean, sights[i].color - mean);
        variance = variance / total + squared(rules.noise);
        for (int i = 0; i < count; ++i) {
            const Four off = sights[i].color - mean;
            const float harsher = off[0] + off[1] + off[2] > 0 ? rules.brighter : 1;
            sights[i].weight = sights[i].prior * variance / (variance + harsher * dot3(off, off));
        }
        average();
    }

    if (rules.squarings) {
        float heaviest = 1e-30f;
        for (int i = 0; i < count; ++i) heaviest = std::max(heaviest, sights[i].prior);
        for (int i = 0; i < count; ++i) {
            float favour = sights[i].prior / heaviest;
            for (int k = 0; k < rules.squarings; ++k) favour *= favour;
            sights[i].weight = favour * squared(sights[i].weight / (sights[i].prior + 1e-30f));
        }
        average();
        return {{mean[0], mean[1], mean[2]}, float(count)};
    }

    Four slope[2] = {};
    float slide[2] = {}, contrast = 0;
    for (int i = 0; i < count; ++i) {
        const Sight& sight = sights[i];
        const float share = sight.weight / total;
        for (int k = 0; k < 2; ++k) {
            slope[k] += share * sight.slope[k], slide[k] += share * sight.slide[k];
            contrast += share * dot3(sight.slope[k], sight.slope[k]);
        }
    }
    const float aa = dot3(slope[0], slope[0]), ab = dot3(slope[0], slope[1]), bb = dot3(slope[1], slope[1]);
    const auto product = [&](float a, float b, float c, float d) { return aa * a * c + ab * (a * d + b * c) + bb * b * d; };
    Agreement out{{mean[0], mean[1], mean[2]}, float(count), 0, 0, variance, aa + bb, contrast};
    for (int i = 0; i < count && count > 1; ++i) {
        const Sight& sight = sights[i];
        Four off = sight.color - mean;
        const float first = dot3(off, slope[0]), second = dot3(off, slope[1]);
        const float a = sight.slide[0] - slide[0], b = sight.slide[1] - slide[1];
        out.stiffness += sight.weight * product(a, b, a, b), out.pull += sight.weight * (first * a + second * b);

        // The moves along the tangents for a pixel in x, and for one in y.
        const auto& step = sight.step;
        const float inverse = 1 / (step[0][0] * step[1][1] - step[0][1] * step[1][0]), sure = sight.weight / variance;
        const float xa = step[1][1] * inverse, xb = -step[0][1] * inverse;
        const float ya = -step[1][0] * inverse, yb = step[0][0] * inverse;
        Tally& tally = tallies[sight.tile];
        add_shift(tally, point, sure * product(xa, xb, xa, xb), sure * product(xa, xb, ya, yb),
                  sure * product(ya, yb, ya, yb), -sure * (first * xa + second * xb), -sure * (first * ya + second * yb));
        off[3] = 1, tally.residual += sight.weight * off;
        tally.alike += dot3(sight.slope[0], slope[0]) + dot3(sight.slope[1], slope[1]), tally.contrast += aa + bb;
    }
    return out;
}

// The strongest edge along (dx, dy) near a place: how many pixels away it is, and how sure that is, from 0 to 1.
Outline edge_near(const Photos& photos, const Sheet& sheet, const Projected& at, float dx, float dy, float stride) {
    constexpr float NEARNESS[TAPS - 1] = {0, .607f, .835f, .98f, .98f, .835f, .607f, 0};
    float jumps[TAPS - 1], sum = 1e-9f;
    Four last;
    int best = 1;
    for (int tap = 0; tap < TAPS; ++tap) {
        const float away = (tap - TAPS / 2) * stride;
        const Four value = Sample(photos, sheet, at.x + away * dx, at.y + away * dy).value;
        if (tap) sum += jumps[tap - 1] = dot4(value - last, value - last) + 1e-8f;
        last = value;
    }
    for (int k = 2; k < TAPS - 2; ++k)
        if (jumps[k] * NEARNESS[k] > jumps[best] * NEARNESS[best]) best = k;
    const float peak = jumps[best], before = std::log(peak / jumps[best - 1]), after = std::log(peak / jumps[best + 1]);
    if (before < 0 || after < 0) return {0, 0};
    const float taps = best + .5f - TAPS / 2 + (before - after) / std::max(2 * (before + after), 1e-3f);
    return {peak / (peak + 2.5e-4f) * squared(std::min(1.f, 2 * peak / sum)) / (1 + squared(.75f * taps)), taps * stride};
}

}  // namespace

void rasterize(const Threads& threads, const Views& views, const Surface& surface, int64_t face_count,
               const int32_t* faces, int32_t* shown, Point* blend) {
    threads.run(views.count, [&](int64_t view) {
        const Sheet& sheet = views.sheets[view];
        std::fill_n(views.depths + sheet.start, sheet.width * sheet.height, FAR);
        std::vector<Point> placed(surface.count);
        for (int64_t i = 0; i < surface.count; ++i) {
            const Projected at(views.cameras[view], vector_of(surface.points[i], 1));
            placed[i] = {at.x - .5f, at.y - .5f, at.depth > 1e-3f ? 1 / at.depth : 0};
        }
        for (int64_t face = 0; face < face_count; ++face) {
            const Point &a = placed[faces[3 * face]], &b = placed[faces[3 * face + 1]], &c = placed[faces[3 * face + 2]];
            const float area = (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
            if (!(area < 0 && std::min({a.z, b.z, c.z}) > 0)) continue;
            const float left = std::max(0.f, std::ceil(std::min({a.x, b.x, c.x})));
            const float right = std::min(sheet.width - 1.f, std::max({a.x, b.x, c.x}));
            const float top = std::max(0.f, std::ceil(std::min({a.y, b.y, c.y})));
            const float bottom = std::min(sheet.height - 1.f, std::max({a.y, b.y, c.y}));
            if (left > right) continue;
            const float inverse = 1 / area;
            for (float y = top; y <= bottom; ++y) {
                for (float x = left; x <= right; ++x) {
                    const float u = ((b.x - x) * (c.y - y) - (b.y - y) * (c.x - x)) * inverse;
                    const float v = ((c.x - x) * (a.y - y) - (c.y - y) * (a.x - x)) * inverse, w = 1 - u - v;
                    if (!(std::min({u, v, w}) >= -1e-4f)) continue;
                    const int64_t pixel = sheet.start + int64_t(y) * sheet.width + int64_t(x);
                    const float depth = 1 / (u * a.z + v * b.z + w * c.z);
                    if (!(depth < views.depths[pixel])) continue;
                    views.depths[pixel] = depth;
                    if (shown) shown[pixel] = int32_t(face), blend[pixel] = {u * a.z * depth, v * b.z * depth, w * c.z * depth};
                }
            }
        }
    });
}

void agree(const Threads& threads, const Photos& photos, const Surface& surface, const Correction* corrections,
           const Rules& rules, const Tallies& tallies, Agreement* out) {
    in_blocks(threads, surface.count, photos, tallies, [&](int64_t first, int64_t end, Tally* own) {
        const std::vector<int> views = framing(photos, surface, first, end);
        std::vector<Sight> sights(views.size());
        for (int64_t i = first; i < end; ++i) {
            const Four point = vector_of(surface.points[i], 1), n = vector_of(surface.normals[i]);
            // Duff et al. (2017).
            const float sign = std::copysign(1.f, n[2]), a = -1 / (sign + n[2]), b = n[0] * n[1] * a;
            const Four tangents[2] = {{1 + sign * n[0] * n[0] * a, sign * b, -sign * n[0], 0},
                                      {b, sign + n[1] * n[1] * a, -n[1], 0}};
            int count = 0;
            for (const int view : views)
                count += sighted(photos, view, point, n, tangents, corrections, tallies.side, rules, sights[count]);
            out[i] = agreement_of(point, sights.data(), count, rules, own);
        }
    });
}

void outlines(const Threads& threads, const Photos& photos, const Surface& surface, int64_t edge_count,
              const int32_t* edges, const float* weights, float gap, float stride, const Tallies& tallies,
              Outline* out) {
    in_blocks(threads, edge_count, photos, tallies, [&](int64_t first, int64_t end, Tally* own) {
        // The tangent plane at each end of each edge, laid out so that the loop over the edges is vectorised.
        float planes[2][4][BLOCK] = {}, ahead[2][BLOCK];
        for (int64_t edge = first; edge < end; ++edge) {
            out[edge] = {};
            for (int k = 0; k < 2; ++k) {
                Four plane = vector_of(surface.normals[edges[2 * edge + k]]);
                plane[3] = -dot3(plane, vector_of(surface.points[edges[2 * edge + k]]));
                for (int axis = 0; axis < 4; ++axis) planes[k][axis][edge - first] = plane[axis];
            }
        }
        for (int64_t view = 0; view < photos.count; ++view) {
            const Camera& camera = photos.cameras[view];
            const Sheet& sheet = photos.sheets[view];
            const Four eye = camera.eye;
            for (int k = 0; k < 2; ++k)
                for (int i = 0; i < BLOCK; ++i)
                    ahead[k][i] = eye[0] * planes[k][0][i] + eye[1] * planes[k][1][i] + eye[2] * planes[k][2][i] + planes[k][3][i];
            for (int i = 0; i < BLOCK; ++i) {
                if (!(ahead[0][i] * ahead[1][i] < 0)) continue;
                const int32_t* ends = edges + 2 * (first + i);
                const float share = ahead[0][i] / (ahead[0][i] - ahead[1][i]);
                const auto between = [&](const Point* values, float last) {
                    return vector_of(values[ends[0]], last) * (1 - share) + vector_of(values[ends[1]], last) * share;
                };
                const Four point = between(surface.points, 1);
                const Projected at(camera, point);
                if (!at.within(sheet, 3)) continue;
                float dx, dy;
                at.moved(camera, between(surface.normals, 0), dx, dy);
                const float pixels = std::sqrt(dx * dx + dy * dy);
                if (!(pixels > 1e-6f)) continue;
                dx /= pixels, dy /= pixels;
                const auto behind = [&](float by) { return depth_at(photos, sheet, at.x + by * dx, at.y + by * dy) - at.depth; };
                if (!(behind(1) > gap && behind(2.5f) > gap && behind(-1) < 3)) continue;
                const auto [sure, away] = edge_near(photos, sheet, at, dx, dy, stride);
                const float weight = sure * weights[first + i];
                out[first + i].weight += weight, out[first + i].pull += weight * away / pixels;
                add_shift(own[tile_at(view, sheet, at, tallies.side)], point, weight * dx * dx, weight * dx * dy,
                          weight * dy * dy, weight * away * dx, weight * away * dy);
            }
        }
    });
}

}  // namespace nerf::meshes
