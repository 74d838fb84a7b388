// The splats' kernels, and the checks of their arguments.
#include "../cpu/splats.h"

#include "arguments.h"

namespace nerf {
namespace {

using namespace splats;

constexpr int MAX_SIDE = 1 << 15;

template <class Value>
using Strided = nb::ndarray<const Value, nb::ndim<2>, nb::device::cpu>;
template <class Structure>
using Packed = Array<const float, sizeof(Structure) / 4>;

Table checked_table(const Array<float, -1, -1, GROUP>& values) {
    const int64_t rows = int64_t(values.shape(1)) - HARMONIC;
    require(rows == 3 || rows == 12 || rows == 27 || rows == 48, "a splat must have 1, 4, 9 or 16 harmonics");
    require(values.shape(0) <= INT_MAX / GROUP, "there are too many splats");
    return {values.data(), int64_t(values.shape(0)), int(rows / 3)};
}

Pinhole checked_camera(const Packed<Pinhole>& values) {
    const auto camera = load<Pinhole>(values.data());
    require(camera.near > 0 && camera.dilation[0] > 0 && camera.dilation[1] > 0,
            "the near plane and the dilation must be positive");
    return camera;
}

Window checked_window(int left, int top, size_t width, size_t height) {
    require(left >= 0 && top >= 0 && width >= 1 && height >= 1 && left + width <= MAX_SIDE && top + height <= MAX_SIDE,
            "the picture must lie within 32,768 pixels each way");
    return {left, top, int(width), int(height)};
}

template <class Value>
Plane<Value> checked_plane(const Strided<Value>& values, const Window& window) {
    require(int64_t(values.shape(0)) == window.height && int64_t(values.shape(1)) == window.width,
            "the photograph and its weights differ in size");
    return {values.data(), values.stride(0), values.stride(1)};
}

Bins& bins_of_this_thread() {
    thread_local Bins bins;
    return bins;
}

}  // namespace

void bind_splats(nb::module_& module) {
    define(module, "draw_splats", +[](const Threads& threads, const Array<float, -1, -1, GROUP>& values,
                                      const Packed<Pinhole>& pinhole, const Array<const float, 3>& background,
                                      int left, int top, const Array<float, -1, -1, 3>& color,
                                      const Array<float, -1, -1>& opacity, const Array<float, -1, -1>& depth,
                                      int64_t max_pairs) {
        const Pinhole camera = checked_camera(pinhole);
        const Window window = checked_window(left, top, color.shape(1), color.shape(0));
        require(opacity.shape(1) == color.shape(1) && depth.shape(1) == color.shape(1),
                "the pictures differ in width");
        const Picture picture{color.data(), rows_of(opacity, window.height), rows_of(depth, window.height)};
        Bins& bins = bins_of_this_thread();
        const bool binned = bin(threads, checked_table(values), camera, window, max_pairs, bins);
        if (binned) draw(threads, bins, camera, window, background.data(), picture);
        return binned;
    });

    define(module, "fit_splats", +[](const Threads& threads, const Array<float, -1, -1, GROUP>& values,
                                     const Array<float, -1, STATE_ROWS, GROUP>& state,
                                     const Packed<Pinhole>& pinhole, const Array<const float, 3>& background,
                                     const Strided<int32_t>& rgba, const Strided<uint8_t>& weight, float huber_knee,
                                     const Packed<Rates>& rates) {
        const Table table = checked_table(values);
        const Pinhole camera = checked_camera(pinhole);
        require(camera.filter == 0, "a filtered picture has no gradients");
        const Window window = checked_window(0, 0, rgba.shape(1), rgba.shape(0));
        const Photograph photograph{checked_plane(rgba, window), checked_plane(weight, window), huber_knee};
        float* moments = rows_of(state, table.groups);
        Bins& bins = bins_of_this_thread();
        bin(threads, table, camera, window, INT64_MAX, bins);
        differentiate(threads, bins, camera, window, background.data(), photograph);
        update(threads, bins, camera, load<Rates>(rates.data()), table, moments);
    });
}

}  // namespace nerf
