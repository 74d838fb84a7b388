"""torch-ngp's grid, one point and one vertex at a time in Python's own numbers. It shares no code with nerfcli."""

import itertools
import math

import numpy as np

PRIMES = (1, 2654435761, 805459861, 3674653429, 2097192037)


class Grid:
    def __init__(
        self,
        input_dim=3,
        num_levels=16,
        level_dim=2,
        per_level_scale=2,
        base_resolution=16,
        log2_hashmap_size=19,
        desired_resolution=None,
        gridtype="hash",
        align_corners=False,
        interpolation="linear",
    ):
        if desired_resolution:
            per_level_scale = float(np.exp2(np.log2(desired_resolution / base_resolution) / (num_levels - 1)))
        self.level_dim, self.hashing, self.smooth = level_dim, gridtype == "hash", interpolation == "smoothstep"
        self.shift = 0 if align_corners else 0.5
        self.sides = [base_resolution * per_level_scale**level for level in range(num_levels)]
        self.strides = [math.ceil(side) + (0 if align_corners else 1) for side in self.sides]
        self.rows = [8 * math.ceil(min(2**log2_hashmap_size, stride**input_dim) / 8) for stride in self.strides]
        self.offsets = list(itertools.accumulate(self.rows, initial=0))

    def row(self, level, vertex):
        stride, rows = self.strides[level], self.rows[level]
        index = 0
        for axis, coordinate in enumerate(vertex):
            if self.hashing and stride ** len(vertex) > rows:
                index ^= coordinate * PRIMES[axis] % 2**32
            else:
                index += coordinate * stride**axis
        return self.offsets[level] + index % rows

    def position(self, level, point):
        return [(coordinate + 1) / 2 * (self.sides[level] - 1) + self.shift for coordinate in point]

    def corners(self, level, point):
        """The row and the weight of each corner of the point's cell. The point is in [-1, 1]."""
        position = self.position(level, point)
        fractions = [along % 1 for along in position]
        if self.smooth:
            fractions = [3 * part**2 - 2 * part**3 for part in fractions]
        for corner in itertools.product((0, 1), repeat=len(point)):
            weight = math.prod(part if high else 1 - part for part, high in zip(fractions, corner, strict=True))
            yield self.row(level, [int(along) + high for along, high in zip(position, corner, strict=True)]), weight

    def features(self, table, points):
        result = np.zeros((len(points), len(self.sides), self.level_dim))
        for (number, point), level in itertools.product(enumerate(points.tolist()), range(len(self.sides))):
            for row, weight in self.corners(level, point):
                result[number, level] += weight * table[row].double().numpy(force=True)
        return result.reshape(len(points), -1)

    def table_gradient(self, points, by_features):
        result = np.zeros((self.offsets[-1], self.level_dim))
        by_features = by_features.double().numpy().reshape(len(points), len(self.sides), -1)
        for (number, point), level in itertools.product(enumerate(points.tolist()), range(len(self.sides))):
            for row, weight in self.corners(level, point):
                result[row] += weight * by_features[number, level]
        return result

    def total_variation(self, table, points, weight):
        table = table.double().numpy(force=True)
        result = np.zeros_like(table)
        for point, level in itertools.product(points.tolist(), range(len(self.sides))):
            vertex = [int(along) for along in self.position(level, point)]
            differences = []
            for axis, move in itertools.product(range(len(point)), (-1, 1)):
                neighbour = [along + move * (axis == it) for it, along in enumerate(vertex)]
                if neighbour[axis] >= 0:
                    differences.append(table[self.row(level, vertex)] - table[self.row(level, neighbour)])
            norm = np.sqrt(np.square(differences).sum(0) + 1e-9)
            result[self.row(level, vertex)] += weight / (2 * len(point)) * np.sum(differences, 0) / norm
        return result
