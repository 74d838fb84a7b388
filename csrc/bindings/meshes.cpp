// The meshes' kernels, and the checks of their arguments.
#include "../cpu/meshes.h"

#include "arguments.h"

namespace nerf {
namespace {

using namespace meshes;

template <class Value, class Structure>
using Rows = Array<Value, -1, sizeof(Structure) / sizeof(Value)>;
using Points = Rows<const float, meshes::Point>;
using TallyArray = Array<float, -1, -1, -1, -1, sizeof(Tally) / 4>;

// It keeps its arrays alive.
struct PhotoArguments {
    Rows<const float, Camera> cameras;
    Rows<const int64_t, Sheet> sheets;
    Array<float, -1> depths;
    std::optional<Array<const uint8_t, -1, 4>> pixels;

    Photos checked(bool coloured = true) const {
        const int64_t count = cameras.shape(0), total = depths.shape(0);
        const auto* each = reinterpret_cast<const Sheet*>(rows_of(sheets, count));
        for (int64_t view = 0; view < count; ++view) {
            const auto [start, width, height] = each[view];
            require(width >= 2 && height >= 2 && width <= 1 << 20 && height <= 1 << 20 && start >= 0 &&
                        start <= total - width * height,
                    "a picture must have at least 2 pixels each way, and lie within its array");
        }
        require(pixels || !coloured, "the pictures have no pixels");
        return {{count, reinterpret_cast<const Camera*>(cameras.data()), each, depths.data()}, rows_of(pixels, total)};
    }
};

Surface checked_surface(const Points& points, const Points& normals) {
    const int64_t count = points.shape(0);
    return {count, reinterpret_cast<const meshes::Point*>(points.data()),
            reinterpret_cast<const meshes::Point*>(rows_of(normals, count))};
}

template <class Indices>
const int32_t* checked_indices(const Indices& indices, const Surface& surface) {
    const auto valid = [&](int32_t index) { return index >= 0 && index < surface.count; };
    require(std::all_of(indices.data(), indices.data() + indices.size(), valid), "an index is of no vertex");
    return indices.data();
}

Tallies checked_tallies(const TallyArray& values, const Views& views) {
    require(values.shape(0) >= 1 && int64_t(values.shape(1)) == views.count && values.shape(2) >= 2 &&
                values.shape(2) == values.shape(3),
            "the tallies must have a square of tiles for each picture");
    return {reinterpret_cast<Tally*>(values.data()), int64_t(values.shape(0)), int64_t(values.shape(2))};
}

}  // namespace

void bind_meshes(nb::module_& module) {
    using Given = PhotoArguments;
    define_class<Given, decltype(Given::cameras), decltype(Given::sheets), decltype(Given::depths),
                 decltype(Given::pixels)>(module, "Photos");

    define(module, "rasterize", +[](const Threads& threads, const Given& given, const Points& points,
                                    const Array<const int32_t, -1, 3>& faces,
                                    const std::optional<Array<int32_t, -1>>& shown,
                                    const std::optional<Array<float, -1, 3>>& blend) {
        const Surface surface = checked_surface(points, points);
        const int64_t total = given.depths.shape(0);
        require(shown.has_value() == blend.has_value(), "the faces and their weights come together");
        rasterize(threads, given.checked(false), surface, faces.shape(0), checked_indices(faces, surface),
                  rows_of(shown, total), reinterpret_cast<meshes::Point*>(rows_of(blend, total)));
    });

    define(module, "agree", +[](const Threads& threads, const Given& given, const Points& points,
                                const Points& normals, const Array<const float, -1, -1, -1, 8>& corrections,
                                const Array<const float, sizeof(Rules) / 4>& rules, const TallyArray& sums,
                                const Rows<float, Agreement>& out) {
        const Photos photos = given.checked();
        const Surface surface = checked_surface(points, normals);
        require(corrections.shape(1) == sums.shape(2) && corrections.shape(2) == sums.shape(2),
                "the corrections and the tallies have different tiles");
        agree(threads, photos, surface, reinterpret_cast<const Correction*>(rows_of(corrections, photos.count)),
              load<Rules>(rules.data()), checked_tallies(sums, photos),
              reinterpret_cast<Agreement*>(rows_of(out, surface.count)));
    });

    define(module, "outlines", +[](const Threads& threads, const Given& given, const Points& points,
                                   const Points& normals, const Array<const int32_t, -1, 2>& edges,
                                   const Array<const float, -1>& weights, float gap, float stride,
                                   const TallyArray& sums, const Rows<float, Outline>& out) {
        const Photos photos = given.checked();
        const Surface surface = checked_surface(points, normals);
        const int64_t count = edges.shape(0);
        outlines(threads, photos, surface, count, checked_indices(edges, surface), rows_of(weights, count), gap, stride,
                 checked_tallies(sums, photos), reinterpret_cast<Outline*>(rows_of(out, count)));
    });
}

}  // namespace nerf
