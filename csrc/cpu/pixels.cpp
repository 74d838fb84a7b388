#include "pixels.h"

#include <cstring>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

namespace nerf::rounds {
namespace {

constexpr int ITEMS_IN_A_TASK = 1024;
constexpr int LOOK_AHEAD = 16;  // pixels: nearly every one is a miss of the cache
constexpr int SKY_BANDS = 32;

constexpr auto add = [](float* sum, float term) { *sum += term; };

// Calls `note(pixel, slot, sums)` for the pixels of each image in order, from sums of zero, and then `finish(slot,
// sums)`.
template <class Note, class Finish>
void sum_by_image(const Threads& threads, const Groups& groups, int sum_count, Note note, Finish finish) {
    std::vector<int> first(groups.slot_count, -1), next(groups.count);
    for (int group = groups.count; group--;) next[group] = std::exchange(first[groups.slots[group]], group);
    threads.run(groups.slot_count, [&](int64_t slot) {
        std::vector<float> sums(sum_count);
        for (int64_t group = first[slot]; group >= 0; group = next[group])
            for (int number = 0; number < groups.each; ++number) note(group * groups.each + number, slot, sums.data());
        finish(slot, sums.data());
    });
}

template <class Value>
float typical(int64_t end, int stride, Value value) {
    std::vector<float> positive;
    for (int64_t index = 0; index < end; index += stride)
        if (const float it = value(index); it > 0.f) positive.push_back(it);
    if (positive.empty()) return 0.f;
    const auto middle = positive.begin() + (positive.size() - 1) / 2;
    std::nth_element(positive.begin(), middle, positive.end());
    return *middle;
}

// Rows of tiles in the same patches share their trust, which leaves a loop that the compiler can vectorise.
std::vector<long long> running_needs(const Needs& needs, long long slot) {
    const int side = needs.side;
    std::vector<long long> running(side * side);
    std::vector<float> trust(side);
    for (int row = 0; row < side; ++row) {
        if (!row || needs.patch_line(row) != needs.patch_line(row - 1))
            for (int column = 0; column < side; ++column) trust[column] = needs.trust(slot, row, column);
        const float* errors = needs.errors + (slot * side + row) * side;
        std::transform(errors, errors + side, trust.begin(), running.begin() + row * side,
                       [](float error, float trusted) { return Needs::need(error, trusted); });
    }
    std::partial_sum(running.begin(), running.end(), running.begin());
    return running;
}

}  // namespace

void draw_pixels(const Threads& threads, const Images& images, const Needs& needs, const Draw& draw, const Drawn& out) {
    std::vector<long long> chosen(draw.groups);
    needs.choose(draw.groups, draw.seed, chosen.data());
    const int tiles = needs.side * needs.side;
    threads.run(draw.groups, [&](int64_t group) {
        const long long slot = chosen[group];
        const std::vector<long long> running = running_needs(needs, slot);
        const Marks marks(draw, int(group), running.data(), tiles);
        for (int mark = 0, tile = 0; mark < marks.count(); ++mark) {
            for (const long long position = marks.position(mark); tile < tiles - 1 && marks.end_of(tile) <= position;)
                ++tile;
            marks.write(mark, tile, needs, slot, images[slot], out);
        }
    });
}

void cast_pixels(const Threads& threads, const PixelCast& given, int batches) {
    const int64_t count = int64_t(batches) * given.groups * given.each;
    threads.run_in_parts(count, ITEMS_IN_A_TASK, [&](int64_t first, int64_t end) {
        const PixelCast pixels = given;  // which the writes then cannot alias
        const Images& images = pixels.images;
        for (int pixel = int(first), ahead = pixel; pixel < end; ++pixel) {
            for (; ahead < std::min<int64_t>(pixel + LOOK_AHEAD, end); ++ahead) {
                const long long place = images[pixels.slots[ahead / pixels.each]].place(pixels.uv + 2 * int64_t(ahead));
                __builtin_prefetch(images.color + images.channels * place);
                if (images.ignored) __builtin_prefetch(images.ignored + place);
                if (images.depth) __builtin_prefetch(images.depth + place);
            }
            pixels.cast(pixel / pixels.each, pixel % pixels.each);
        }
    });
}

void cast_probes(const Threads& threads, const ProbeCast& probes, int batches) {
    const int items = probes.items();
    threads.run_in_parts(int64_t(batches) * items, ITEMS_IN_A_TASK / 4, [&](int64_t first, int64_t end) {
        for (int item = int(first); item < end; ++item) probes.cast(item / items, item % items);
    });
}

void update_errors(const Threads& threads, const Groups& groups, const TileErrors& pixels, float* errors,
                   float memory) {
    const int tiles = pixels.tile_count;
    const auto note = [&](int64_t pixel, int64_t slot, float* sums) { pixels.note(pixel, slot, sums, add); };
    sum_by_image(threads, groups, 2 * tiles, note, [=](int64_t slot, const float* sums) {
        float* own = errors + slot * tiles;
        for (int tile = 0; tile < tiles; ++tile) own[tile] = blended(own[tile], memory, sums[tile], sums[tiles + tile]);
    });
}

void update_trust(const Threads& threads, const Groups& groups, const PatchErrors& pixels, const Trust& trust,
                  int stride) {
    const auto note = [&](int64_t pixel, int64_t, float* sums) { pixels.note(pixel, sums, add); };
    sum_by_image(threads, groups, PatchErrors::SUMS * PATCHES, note,
                 [&](int64_t slot, const float* sums) { trust.update(slot, sums); });
    if (!stride) return;
    const int64_t slots = groups.slot_count;
    Typical usual;
    usual.bias = typical(slots * PATCHES, stride, [&](int64_t patch) { return trust.bias(patch); });
    usual.error = typical(slots, 1, [&](int64_t slot) { return trust.errors[slot]; });
    usual.deviation = typical(slots, 1, [&](int64_t slot) { return trust.deviation(slot, usual.error); });
    threads.run(slots, [&](int64_t slot) { trust.judge(slot, usual); });
}

// A task has a band: every so manieth row of the map. Its pixels are found by a search of one byte for each.
void update_sky(const Threads& threads, const SkyPixels& pixels, int batches, float* sums, float memory) {
    const int side = pixels.side, in_row = int(pixels.pixels_in_row), count = batches * in_row;
    const std::unique_ptr<int[]> cells(new int[count]);
    const std::unique_ptr<char[]> bands(new char[count]);
    threads.run_in_parts(count, ITEMS_IN_A_TASK, [&](int64_t first, int64_t end) {
        for (int pixel = int(first); pixel < end; ++pixel) {
            cells[pixel] = pixels.cell(pixel / in_row, pixel % in_row);
            bands[pixel] = char(cells[pixel] / side % SKY_BANDS);
        }
    });
    threads.run(SKY_BANDS, [&](int64_t band) {
        for (int plane = 0; plane < 4; ++plane)
            for (int64_t row = band; row < side; row += SKY_BANDS)
                std::for_each_n(sums + (plane * side + row) * side, side, [memory](float& sum) { sum *= memory; });
        const char *const first = bands.get(), *const end = first + count;
        for (auto* at = first; (at = static_cast<const char*>(std::memchr(at, int(band), end - at))); ++at)
            pixels.note(at - first, sums + cells[at - first], add);
    });
}

void fill_sky(const Threads& threads, const SkyLevel& level, float* means, unsigned char* bytes) {
    const auto each_cell = [&](int side, auto task) {
        threads.run_in_parts(side, 1 + 4 * ITEMS_IN_A_TASK / side, [&](int64_t first, int64_t end) {
            for (int y = int(first); y < end; ++y)
                for (int x = 0; x < side; ++x) task(y, x);
        }, "fill_sky");
    };
    const int half = level.coarse_side();
    const std::unique_ptr<float[]> kept(level.side > 1 ? new float[4 * half * half] : nullptr);
    float* coarse = kept.get();
    if (coarse) {
        each_cell(half, [=](int y, int x) { level.pull(y, x, coarse); });
        fill_sky(threads, {half, coarse}, coarse, nullptr);
    }
    each_cell(level.side, [=](int y, int x) { level.push(y, x, coarse, means, bytes); });
}

}  // namespace nerf::rounds
