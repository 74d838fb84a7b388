"""From a field to triangles: what `export mesh` and `export points` share."""
