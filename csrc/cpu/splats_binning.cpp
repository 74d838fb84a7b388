// Projects the splats, and lists them by tile with a counting sort. Each tile sorts its own by depth, later.
#include <numeric>

#include "splats_projection.h"

namespace nerf::splats {
namespace {

constexpr int CHUNKS_FOR_A_THREAD = 12, MIN_GROUPS_IN_A_CHUNK = 16, GROUPS_AHEAD = 2, PAIRS_AT_ONCE = 4096;

void write_footprints(const Projection& seen, const Floats* centre, Floats log_opacity, int harmonics, Footprint* to) {
    Floats basis[16], color[3];
    seen.harmonics(harmonics, basis);
    seen.shade(harmonics, basis, color);
    const Floats zero{};
    Floats fields[3][4] = {{centre[0], centre[1], SPREAD * seen.xx, SPREAD * seen.xy},
                           {SPREAD * seen.yy, log_opacity, seen.depth, zero},
                           {most(color[0], zero), most(color[1], zero), most(color[2], zero), zero}};
    UNROLL
    for (int part = 0; part < 3; ++part) {
        transpose_quads(fields[part]);
        UNROLL
        for (int i = 0; i < 4; ++i)
            store_quads(reinterpret_cast<float*>(to + i) + 4 * part, sizeof(Footprint), fields[part][i]);
    }
}

// Takes its pairs from the count in `spare`, many at once, and stops if that is used up.
void project(const Table& table, const Pinhole& camera, const Window& window, std::atomic<int64_t>& spare, Bins& bins,
             Chunk& chunk) {
    const size_t tiles = size_t(bins.columns) * bins.rows, room = LANES * tiles + 4;
    const int start[] = {window.left, window.top}, size[] = {window.width, window.height};
    const int tile_size[] = {TILE_WIDTH, TILE_HEIGHT}, first_tile[] = {bins.first_column, bins.first_row};
    chunk.tile_counts.assign(tiles, 0);
    size_t count = 0, counted = 0;
    for (int64_t first = chunk.first_group * GROUP; first < chunk.end_group * GROUP; first += LANES) {
        Projection seen(table.group(first / GROUP) + first % GROUP, camera);
        const float* ahead = table.group(least(first / GROUP + GROUPS_AHEAD, table.groups - 1));
        if (first % GROUP == 0) prefetch_rows(ahead, 0, HARMONIC);
        unsigned visible = lanes_above(seen.depth, all(camera.near));
        if (!visible) continue;
        seen.shape(camera);
        const Floats log_opacity = log2(seen.opacity);
        visible &= lanes_above(log_opacity, all(LOG_FAINTEST)) & lanes_above(all(1e36f), seen.determinant);

        Floats centre[2];
        Words low[2], span[2];
        for (int i = 0; i < 2; ++i) {
            centre[i] = camera.focal[i] * seen.slope[i] + (camera.centre[i] - 0.5f);  // pixels are whole numbers
            const Floats reach = sqrt((log_opacity - LOG_FAINTEST) * seen.variance[i]) * (1 / SPREAD);
            const float least_pixel = start[i], last_pixel = start[i] + size[i] - 1;
            visible &=
                lanes_above(centre[i] + reach, all(least_pixel)) & lanes_above(all(last_pixel), centre[i] - reach);
            const auto tile_of = [&](Floats pixel) {
                return Lanes<Floats>::truncate(clamp(pixel, least_pixel, last_pixel) * (1.f / tile_size[i]));
            };
            low[i] = tile_of(least(centre[i] - reach + 1.f, centre[i] + reach));
            span[i] = tile_of(centre[i] + reach) - low[i] + 1;
            low[i] -= first_tile[i];
        }
        if (!visible) continue;
        if (first % GROUP == 0) prefetch_rows(ahead, HARMONIC, table.rows());
        write_footprints(seen, centre, log_opacity, table.harmonics, &bins.footprints[first]);

        if (count >= counted + PAIRS_AT_ONCE && (spare -= count - std::exchange(counted, count)) < 0) return;
        if (chunk.pairs.size() < count + room) chunk.pairs.resize(2 * count + room);
        Pair* pairs = chunk.pairs.data();
        const unsigned columns = bins.columns;
        const Words corner = low[1] * columns + low[0], area = span[0] * span[1];
        for (; visible; visible &= visible - 1) {
            const int lane = __builtin_ctz(visible);
            const uint32_t splat = first + lane, across = span[0][lane], tile = corner[lane];
            if ((across <= 2) & (span[1][lane] <= 2)) {
                // The usual case has no loop, whose end the processor could not predict.
                pairs[count] = {tile, splat};
                pairs[count + 1] = {tile + (across == 2 ? 1 : columns), splat};
                pairs[count + 2] = {tile + columns, splat};
                pairs[count + 3] = {tile + columns + 1, splat};
                count += area[lane];
                continue;
            }
            for (uint32_t y = 0; y < span[1][lane]; ++y)
                for (uint32_t x = 0; x < across; ++x) pairs[count++] = {tile + y * columns + x, splat};
        }
    }
    chunk.pair_count = count;
    for (size_t pair = 0; pair < count; ++pair) ++chunk.tile_counts[chunk.pairs[pair].place];
}

// Turns each chunk's counts into the places of its first entries.
void share_out(Bins& bins) {
    const int tiles = bins.columns * bins.rows;
    size_t total = 0;
    for (const Chunk& chunk : bins.chunks) total += chunk.pair_count;
    if (total >= UINT32_MAX) throw std::bad_alloc();
    bins.starts.assign(tiles + 1, 0);
    uint32_t* sizes = bins.starts.data() + 1;
    for (Chunk& chunk : bins.chunks)
        for (int tile = 0; tile < tiles; ++tile) sizes[tile] += std::exchange(chunk.tile_counts[tile], sizes[tile]);
    bins.fullest_first.resize(tiles);
    std::iota(bins.fullest_first.begin(), bins.fullest_first.end(), 0);
    std::sort(bins.fullest_first.begin(), bins.fullest_first.end(), [&](int a, int b) { return sizes[a] > sizes[b]; });
    std::partial_sum(sizes, sizes + tiles, sizes);
    bins.entries.resize(total);
}

}  // namespace

bool bin(const Threads& threads, const Table& table, const Pinhole& camera, const Window& window, int64_t max_pairs,
         Bins& bins) {
    bins.first_column = window.left / TILE_WIDTH, bins.first_row = window.top / TILE_HEIGHT;
    bins.columns = (window.left + window.width - 1) / TILE_WIDTH + 1 - bins.first_column;
    bins.rows = (window.top + window.height - 1) / TILE_HEIGHT + 1 - bins.first_row;
    bins.footprints.resize(table.groups * GROUP);
    const int64_t chunks =
        std::min<int64_t>(table.groups / MIN_GROUPS_IN_A_CHUNK + 1, CHUNKS_FOR_A_THREAD * threads.count);
    bins.chunks.resize(chunks);
    std::atomic<int64_t> spare{max_pairs};
    threads.run(chunks, [&](int64_t number) {
        Chunk& chunk = bins.chunks[number];
        chunk.first_group = number * table.groups / chunks, chunk.end_group = (number + 1) * table.groups / chunks;
        project(table, camera, window, spare, bins, chunk);
    });
    if (spare < 0) return false;
    share_out(bins);
    threads.run(chunks, [&](int64_t number) {
        Chunk& chunk = bins.chunks[number];
        for (size_t at = 0; at < chunk.pair_count; ++at) {
            Pair& pair = chunk.pairs[at];
            pair.place = bins.starts[pair.place] + chunk.tile_counts[pair.place]++;
            bins.entries[pair.place] = {load<uint32_t>(&bins.footprints[pair.splat].depth), pair.splat};
        }
    });
    return true;
}

}  // namespace nerf::splats
