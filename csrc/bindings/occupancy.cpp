// The kernels of an occupancy update, and the checks of their arguments.
#include "../cpu/occupancy.h"

#include "arguments.h"

namespace nerf {
namespace {

template <class Value>
using Cube = Array<Value, -1, -1, -1>;
using Support = Array<const bool, SUPPORT_SIDE, SUPPORT_SIDE, SUPPORT_SIDE>;

template <class First, class... Others>
int side_of(const First& first, const Others&... others) {
    const size_t side = first.shape(0);
    for (int axis = 0; axis < 3; ++axis)
        require(first.shape(axis) == side && (... && (others.shape(axis) == side)),
                "the occupancy grid's arrays must be cubes of one size");
    require(side >= 1 && side <= 256, "the occupancy grid must have 1 to 256 bricks along a side");
    return int(side);
}

auto exact(const char* name) { return nb::arg(name).noconvert(); }

}  // namespace

void bind_occupancy(nb::module_& module) {
    using Unlocked = nb::call_guard<nb::gil_scoped_release>;
    module.def(
        "wanted_bricks",
        [](const Threads& threads, const Support& support, const std::optional<Cube<const Byte>>& gaps,
           const Cube<bool>& wanted) {
            const int side = gaps ? side_of(wanted, *gaps) : side_of(wanted);
            wanted_bricks(threads, support.data(), rows_of(gaps, side), side, wanted.data());
        },
        exact("threads"), exact("support"), exact("gaps").none(), exact("wanted"), Unlocked());

    module.def(
        "dense_corners",
        [](const Threads& threads, const FieldArguments& field, float threshold, const Cube<const bool>& wanted,
           const Cube<int64_t>& corners) {
            return dense_corners(threads, field.field, threshold, wanted.data(), side_of(wanted, corners),
                                 reinterpret_cast<Bits*>(corners.data()));
        },
        exact("threads"), exact("field"), nb::arg("threshold"), exact("wanted"), exact("corners"), Unlocked());

    module.def(
        "occupy",
        [](const Threads& threads, const Cube<const int64_t>& corners, const Support& support,
           const Array<const float, -1>& edges, const Cube<int64_t>& bits, const Cube<Byte>& gaps,
           const Array<float, 2, 3>& bounds) {
            const int side = side_of(corners, bits, gaps);
            occupy(threads, reinterpret_cast<const Bits*>(corners.data()), support.data(), rows_of(edges, side + 1),
                   side, reinterpret_cast<Bits*>(bits.data()), gaps.data(), bounds.data());
        },
        exact("threads"), exact("corners"), exact("support"), exact("edges"), exact("bits"), exact("gaps"),
        exact("bounds"), Unlocked());
}

}  // namespace nerf
