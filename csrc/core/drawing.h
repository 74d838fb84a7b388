// Drawing a round's pixels by their error and trust. The twin is nerfcli/ops/reference/drawing.py.
// Needs are whole numbers, so that their running sums, and with them the pixels, are the same in any order of adding.
#pragma once
#include "dice.h"
#include "images.h"

namespace nerf::rounds {

// What the images are drawn by. Without trust, `patches` and `frames` are null.
struct Needs {
    const float *errors, *patches, *frames;
    int slots, side;
    float least_chance;

    SHARED float chance(long long slot) const { return frames ? clamp(frames[slot], least_chance, 1.f) : 1.f; }

    // The row or column of patches that has the centre of a row or column of tiles.
    SHARED int patch_line(int tile_line) const { return patch_along((float(tile_line) + 0.5f) / float(side)); }

    SHARED float trust(long long slot, int row, int column) const {
        return patches ? patches[slot * PATCHES + patch_line(row) * PATCH_SIDE + patch_line(column)] : 1.f;
    }

    static SHARED int need(float error, float trust) {
        return 1 + int(least(sqrtf(error * trust), 1024.f) * float(1 << 20));
    }

    // Evenly spaced marks along the running chances give each group its image.
    SHARED void choose(int groups, int seed, long long* chosen) const {
        long long total = 0;
        for (int slot = 0; slot < slots; ++slot) total += tickets(slot);
        long long mark = Dice(seed, 0).below(total, 2), running = 0;
        for (int slot = 0, group = 0; slot < slots; ++slot)
            for (running += tickets(slot) * groups; mark < running; mark += total) chosen[group++] = slot;
    }

private:
    SHARED long long tickets(int slot) const { return 1 + int(chance(slot) * 1024.f); }
};

// Each of `batches` has `groups` of `each` pixels.
struct Draw {
    int batches, groups, each, dealing;
    float uniform_ratio;
    int seed;
};

struct Drawn {
    long long *slots, *cameras;
    float* uv;
    long long* tiles;
    float* weights;
};

// Evenly spaced marks along a group's running needs, to each of which an even share is added.
struct Marks {
    const Draw& draw;
    const long long* running;
    int group, tiles, first_batch;
    long long even;
    double spacing, phase;

    SHARED Marks(const Draw& of, int in_group, const long long* running_needs, int tile_count)
        : draw(of), running(running_needs), group(in_group), tiles(tile_count) {
        even = (long long)(float(running[tiles - 1]) * draw.uniform_ratio / float(tiles));
        spacing = double(end_of(tiles - 1)) / double(count());
        phase = Dice(draw.seed, group).share(3);
        first_batch = int(Dice(draw.seed, group).below(draw.batches, 4));
    }

    SHARED int count() const { return draw.each * draw.batches; }
    SHARED long long position(int mark) const { return (long long)((double(mark) + phase) * spacing); }
    SHARED long long end_of(int tile) const { return running[tile] + even * (tile + 1); }

    // Marks are dealt to the batches in turn, which spreads every batch over the image.
    SHARED void write(int mark, int tile, const Needs& needs, long long slot, const Slot& image,
                      const Drawn& out) const {
        const int batch = (first_batch + mark % draw.batches * draw.dealing) % draw.batches,
                  number = mark / draw.batches;
        const long long row = (long long)batch * draw.groups + group, pixel = row * draw.each + number;
        if (number == 0) out.slots[row] = slot, out.cameras[row] = image.camera;
        const int corner[2] = {tile % needs.side, tile / needs.side};
        const float size[2] = {float(image.width), float(image.height)};
        float within[2];
        Dice(draw.seed, pixel).pair(0, within);
        for (int axis = 0; axis < 2; ++axis) {
            const float place = floorf((float(corner[axis]) + within[axis]) * (size[axis] / float(needs.side)));
            out.uv[2 * pixel + axis] = (least(place, size[axis] - 1.f) + 0.5f) / size[axis];
        }
        out.tiles[pixel] = slot * tiles + tile;
        const float need = float(running[tile] - (tile ? running[tile - 1] : 0) + even);
        const float trust = needs.trust(slot, corner[1], corner[0]) * (needs.frames ? needs.frames[slot] : 1.f);
        out.weights[pixel] = float(end_of(tiles - 1)) * trust / (need * float(tiles) * needs.chance(slot));
    }
};

}  // namespace nerf::rounds
