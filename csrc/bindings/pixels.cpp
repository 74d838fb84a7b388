// The kernels of a round's pixels. Their arguments come in the order of nerfcli/ops/pixel_calls.py.
#include "../cpu/pixels.h"

#include <numeric>

#include "arguments.h"

namespace nerf {
namespace {

using namespace rounds;

// Takes arguments one after another. A braced list is evaluated in order, so a structure can be filled in one.
class Reader {
public:
    explicit Reader(const nb::args& given) : given(given) {}

    float real() { return nb::cast<float>(next()); }

    long long number(long long lowest = 1, long long highest = INT_MAX) {
        const auto value = nb::cast<long long>(next());
        require(value >= lowest && value <= highest, "a number is out of its range");
        return value;
    }

    int count(int lowest = 1, int highest = INT_MAX) { return int(number(lowest, highest)); }

    // The caller's tuple keeps the array alive.
    template <class Value>
    Value* optional(int64_t size) {
        const nb::handle value = next();
        if (value.is_none()) return nullptr;
        nb::ndarray<Value, nb::c_contig, nb::device::cpu> array;
        require(nb::try_cast(value, array, false), "an array has the wrong type, or is not contiguous");
        require(int64_t(array.size()) == size, "an array's size does not match the others'");
        return array.data();
    }

    template <class Value>
    Value* array(int64_t size, bool needed = true) {
        Value* values = optional<Value>(size);
        require(values || !needed, "an array is missing");
        return values;
    }

    const long long* indices(int64_t size, int64_t end) {
        const long long* values = array<const long long>(size);
        require(std::all_of(values, values + size, [=](long long it) { return it >= 0 && it < end; }),
                "an index is out of range");
        return values;
    }

private:
    nb::handle next() {
        require(taken < given.size(), "there are too few arguments");
        return given[taken++];
    }

    const nb::args& given;
    size_t taken = 0;
};

int64_t product(int64_t one, int64_t other) {
    require(one * other <= INT_MAX / 4, "a round has too many rays");
    return one * other;
}

Images read_images(Reader& in, int64_t cameras) {
    const int slots = in.count(), channels = in.count(3, 4);
    const long long pixels = in.number(1, LLONG_MAX / 4);
    const Images images{in.array<const long long>(4 * int64_t(slots)),
                        slots,
                        in.array<const uint8_t>(channels * pixels),
                        channels,
                        in.optional<const uint8_t>(pixels),
                        in.optional<const float>(pixels)};
    for (int slot = 0; slot < slots; ++slot) {
        const Slot& image = images[slot];
        require(std::min(image.width, image.height) >= 1 && std::max(image.width, image.height) <= 1 << 22 &&
                    image.start >= 0 && image.start <= pixels - image.width * image.height && image.camera >= 0 &&
                    image.camera < cameras,
                "an image lies outside the store, or has no camera");
    }
    return images;
}

// What both pixels and probes are cast with.
struct Stage {
    int64_t camera_count;
    Cameras cameras;
    Images images;
    int batches;
    RayRows rays;

    explicit Stage(Reader& in) : camera_count(in.count()) {
        cameras = {in.array<const float>(12 * camera_count), in.array<const float>(4 * camera_count),
                   in.array<const long long>(camera_count), in.optional<const float>(9 * camera_count)};
        cameras.reach = in.array<const float>(camera_count, cameras.distortion);
        cameras.newton_steps = in.count(0, 1000);
        images = read_images(in, camera_count);
        batches = in.count();
        rays.length = in.count();
        const int64_t count = product(batches, rays.length);
        rays.origins = in.array<float>(3 * count), rays.directions = in.array<float>(3 * count);
        rays.nearest = in.optional<float>(count), rays.furthest = in.array<float>(count, rays.nearest);
        rays.jitter = in.array<float>(2 * count), rays.seed = in.count(0);
    }
};

Groups read_groups(Reader& in) {
    const int slots = in.count(), count = in.count(), each = in.count();
    product(count, each);
    return {in.indices(count, slots), count, each, slots};
}

// Each of these reads its arguments, and returns the work to do once Python's lock is released.
auto drawing(const Threads& threads, Reader& in) {
    const Images images = read_images(in, LLONG_MAX);
    const int64_t slots = images.slots, side = in.count(1, 1024);
    const Needs needs{in.array<const float>(slots * side * side),
                      in.optional<const float>(slots * PATCHES),
                      in.optional<const float>(slots),
                      images.slots,
                      int(side),
                      in.real()};
    const Draw draw{in.count(1, 1 << 15), in.count(), in.count(), in.count(1, 1 << 15), in.real(), in.count(0)};
    require(std::gcd(draw.dealing, draw.batches) == 1, "the dealing must reach every batch");
    require(needs.least_chance > 0 && draw.uniform_ratio >= 0 && draw.uniform_ratio <= 1e3f, "a share is out of range");
    const int64_t groups = product(draw.batches, draw.groups), count = product(groups, draw.each);
    const Drawn out{in.array<long long>(groups), in.array<long long>(groups), in.array<float>(2 * count),
                    in.array<long long>(count), in.array<float>(count)};
    return [=] { draw_pixels(threads, images, needs, draw, out); };
}

auto casting_pixels(const Threads& threads, Reader& in) {
    const Stage stage(in);
    const int64_t slots = stage.images.slots;
    Behind behind{in.optional<const float>(slots * Behind::TERMS * 3)};
    behind.allowed = in.array<const float>(slots, behind.backdrop);
    behind.sky_side = in.count(1, 1 << 14);
    behind.sky = in.optional<const uint8_t>(3 * behind.sky_side * behind.sky_side);
    behind.gain = in.array<const float>(3 * stage.camera_count, behind.sky);
    const int groups = in.count(), each = in.count();
    require(product(groups, each) <= stage.rays.length, "a batch has more pixels than rays");
    const int64_t count = int64_t(stage.batches) * groups * each;
    const PixelCast pixels{
        stage.images,
        stage.cameras,
        stage.rays,
        behind,
        in.indices(stage.batches * groups, slots),
        in.array<const float>(2 * count),
        in.array<const float>(count),
        groups,
        each,
        in.real(),
        {in.array<long long>(count), in.array<float>(3 * count), in.optional<float>(count), in.array<float>(3 * count),
         in.array<float>(count), in.array<float>(count, stage.images.depth),
         in.array<bool>(count, behind.backdrop || behind.sky)}};
    return [=] { cast_pixels(threads, pixels, stage.batches); };
}

auto casting_probes(const Threads& threads, Reader& in) {
    const Stage stage(in);
    const int64_t lines = in.count(0), clearings = in.count(0);
    const int most = int(stage.rays.length);
    const ProbeCast probes{stage.images,
                           stage.cameras,
                           stage.rays,
                           in.array<const float>(8 * lines, lines),
                           lines,
                           in.array<const float>(4 * clearings, clearings),
                           clearings,
                           in.count(0, lines ? most : 0),
                           in.count(0, lines ? most : 0),
                           in.count(0, clearings ? most : 0),
                           in.count(0, most),
                           {in.real(), in.real(), in.real(), in.real(), in.real()}};
    require(probes.items() + 2 * int64_t(probes.lines) <= most, "a batch has more probes than rays");
    return [=] { cast_probes(threads, probes, stage.batches); };
}

auto updating_errors(const Threads& threads, Reader& in) {
    const Groups groups = read_groups(in);
    const int64_t count = groups.count * groups.each;
    const TileErrors pixels{in.array<const long long>(count), in.array<const float>(count),
                            in.array<const float>(count), in.count(1, 1 << 20)};
    float* errors = in.array<float>(int64_t(groups.slot_count) * pixels.tile_count);
    return [=, memory = in.real()] { update_errors(threads, groups, pixels, errors, memory); };
}

auto updating_trust(const Threads& threads, Reader& in) {
    const Groups groups = read_groups(in);
    const int64_t count = groups.count * groups.each, slots = groups.slot_count;
    const PatchErrors pixels{in.array<const float>(2 * count), in.array<const float>(3 * count),
                             in.array<const float>(count)};
    const int stride = in.count(0);
    const Trust trust{in.array<float>(slots * PATCHES * 3),
                      in.array<float>(slots),
                      in.array<float>(slots * PATCHES),
                      in.array<float>(slots),
                      {in.real(), in.real(), in.real(), in.real(), in.real(), in.real(), in.real(), in.real()}};
    return [=] { update_trust(threads, groups, pixels, trust, stride); };
}

auto updating_sky(const Threads& threads, Reader& in) {
    const int batches = in.count(), length = in.count(), each = in.count(1, length);
    const int64_t cameras = in.count(), rays = product(batches, length), count = batches * each;
    const SkyPixels pixels{in.array<const float>(3 * rays),
                           length,
                           each,
                           in.array<const long long>(count),
                           in.array<const float>(3 * count),
                           in.optional<const float>(count),
                           in.array<const float>(3 * count),
                           in.array<const float>(count),
                           in.array<const bool>(count),
                           in.array<const float>(count),
                           in.array<const float>(3 * cameras),
                           cameras,
                           in.count(1, 1 << 14),
                           in.real(),
                           in.real()};
    float* sums = in.array<float>(4 * int64_t(pixels.side) * pixels.side);
    return [=, memory = in.real()] { update_sky(threads, pixels, batches, sums, memory); };
}

auto filling_sky(const Threads& threads, Reader& in) {
    const int side = in.count(1, 1 << 14);
    const SkyLevel level{side, in.array<const float>(4 * side * side)};
    return [=, colors = in.array<uint8_t>(3 * side * side)] { fill_sky(threads, level, nullptr, colors); };
}

template <auto prepare>
void run(const Threads& threads, const nb::args& given) {
    Reader reader(given);
    const auto work = prepare(threads, reader);
    const nb::gil_scoped_release released;
    work();
}

}  // namespace

void bind_pixels(nb::module_& module) {
    module.def("draw_pixels", run<drawing>);
    module.def("cast_pixels", run<casting_pixels>);
    module.def("cast_probes", run<casting_probes>);
    module.def("update_errors", run<updating_errors>);
    module.def("update_trust", run<updating_trust>);
    module.def("update_sky", run<updating_sky>);
    module.def("fill_sky", run<filling_sky>);
}

}  // namespace nerf
