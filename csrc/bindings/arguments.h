// From Python's arguments to the kernels' structures. Every shape and index is checked here, and nowhere after.
#pragma once
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <climits>
#include <stdexcept>

#include "../cpu/trace.h"

namespace nerf {

namespace nb = nanobind;

template <class Value, nb::ssize_t... SHAPE>
using Array = nb::ndarray<Value, nb::shape<SHAPE...>, nb::c_contig, nb::device::cpu>;
using Flat = nb::ndarray<float, nb::c_contig, nb::device::cpu>;

inline void require(bool holds, const char* otherwise) {
    if (!holds) throw std::invalid_argument(otherwise);
}

template <class Given>
auto* rows_of(const Given& array, int64_t rows) {
    require(int64_t(array.shape(0)) == rows, "an array's length does not match the others'");
    return array.data();
}

template <class Given>
auto* rows_of(const std::optional<Given>& array, int64_t rows) {
    return array ? rows_of(*array, rows) : nullptr;
}

template <class First, class... Others>
int side_of(const First& first, const Others&... others) {
    const size_t side = first.shape(0);
    for (int axis = 0; axis < 3; ++axis)
        require(first.shape(axis) == side && (... && (others.shape(axis) == side)),
                "the occupancy grid's arrays must be cubes of one size");
    require(side >= 1 && side <= 256, "the occupancy grid must have 1 to 256 bricks along a side");
    return int(side);
}

// Only a float argument is converted, from Python's double. Only an optional one or a pointer may be None.
template <class Parameter>
constexpr auto argument() {
    if constexpr (std::is_same_v<Parameter, float>) return nb::arg();
    else if constexpr (std::is_pointer_v<Parameter>) return nb::arg().noconvert().none();
    else return nb::arg().noconvert();
}

// A lambda comes with a + before it, which makes it a plain function.
template <class Result, class... Parameters>
void define(nb::module_& module, const char* name, Result (*function)(Parameters...)) {
    module.def(name, function, argument<Parameters>()..., nb::call_guard<nb::gil_scoped_release>());
}

template <class Class, class... Parameters>
void define_class(nb::module_& module, const char* name) {
    nb::class_<Class>(module, name).def(nb::init<Parameters...>(), argument<Parameters>()...);
}

// These keep their arrays alive.
struct GridArguments {
    Array<const int32_t, -1, sizeof(Level) / 4> levels;
    Array<const float, -1, -1> table;
    Grid grid;

    GridArguments(decltype(levels) of, decltype(table) in, int input_dim, float shift, bool smooth)
        : levels(of), table(in), grid{reinterpret_cast<const Level*>(of.data()),
                                      int(of.shape(0)),
                                      input_dim,
                                      int(in.shape(1)),
                                      shift,
                                      smooth,
                                      in.data()} {
        const size_t level_dim = table.shape(1);
        require(input_dim >= 2 && input_dim <= 5, "the points must have 2 to 5 coordinates");
        require(level_dim == 1 || level_dim == 2 || level_dim == 4 || level_dim == 8,
                "a row must have 1, 2, 4 or 8 features");
        require(levels.shape(0) >= 1 && levels.shape(0) <= 1024, "the grid must have 1 to 1024 levels");
        require(table.size() <= INT_MAX, "the table is too large");
        for (int number = 0; number < grid.level_count; ++number) {
            const Level& level = grid.levels[number];
            double last_row = 0;
            for (int axis = 0; axis < input_dim; ++axis) last_row += (level.last_cell + 1.0) * level.multipliers[axis];
            if (level.hashed || last_row > level.mask) last_row = level.mask;
            require(level.first + last_row < table.shape(0), "the table has fewer rows than its levels");
        }
    }

    float* gradient(const std::optional<Array<float, -1, -1>>& grad_table) const {
        require(!grad_table || grad_table->shape(1) == table.shape(1),
                "the table's gradient has another shape than the table");
        return rows_of(grad_table, table.shape(0));
    }
};

inline MLP checked_mlp(const Array<const float, -1>& weights, const std::vector<int>& widths, int outputs) {
    require(widths.size() >= 2 && widths.size() <= 16, "a network must have 1 to 15 layers");
    int64_t count = 0;
    for (size_t layer = 0; layer < widths.size(); ++layer) {
        require(widths[layer] > 0 && widths[layer] <= MAX_WIDTH && widths[layer] % 16 == 0,
                "a layer's width must be a multiple of 16, up to 256");
        if (layer) count += widths[layer - 1] * widths[layer];
    }
    return {rows_of(weights, count), widths, outputs};
}

struct FieldArguments {
    using Halves = std::optional<Array<const Half, -1, -1>>;
    GridArguments grid;
    Halves halves;
    Field field;

    FieldArguments(const GridArguments& of, Array<const float, -1> density, const std::vector<int>& density_widths,
                   Array<const float, -1> color, const std::vector<int>& color_widths, const Halves& half_table)
        : grid(of),
          halves(half_table),
          field{of.grid, checked_mlp(density, density_widths, GEOMETRY), checked_mlp(color, color_widths, COLOR_ROWS)} {
        require(of.grid.input_dim == 3 && of.grid.features() <= density_widths.front() &&
                    density_widths.back() == GEOMETRY && color_widths.front() == GEOMETRY + HARMONICS,
                "the networks do not fit the grid or each other");
        require(!halves || halves->shape(1) == of.table.shape(1), "the half copy has another shape than the table");
        field.grid.halves = rows_of(halves, of.table.shape(0));
    }
};

struct MarchingArguments {
    using Limit = std::optional<Array<const float, -1>>;
    Array<const float, -1, 3> origins, directions;
    Limit nearest, furthest;
    Array<const float, -1, 2> jitter;
    Array<const int64_t, -1, -1, -1> bits;
    Array<const uint8_t, -1, -1, -1> gaps;
    Array<const float, 2, 3> bounds;
    float step;
    bool contracted;

    Marching checked() const {
        const int64_t count = origins.shape(0);
        require(step >= 1e-4f && step <= 4.f, "the step must be from 0.0001 to 4");
        require(count <= INT_MAX, "there are too many rays");
        const Bricks bricks{reinterpret_cast<const unsigned long long*>(bits.data()), gaps.data(), bounds.data(),
                            side_of(bits, gaps)};
        return {count,
                origins.data(),
                rows_of(directions, count),
                rows_of(nearest, count),
                rows_of(furthest, count),
                rows_of(jitter, count),
                bricks,
                step,
                contracted};
    }
};

}  // namespace nerf
