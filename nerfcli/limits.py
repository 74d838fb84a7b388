"""Sizes past which input is refused. Each is far above real use; docs/troubleshooting.md lists them."""

FRAMES = 100_000
POSED_IMAGES = 5_000
IMAGE_PIXELS = 1 << 28
RENDER_SIDE = 1 << 15
RENDER_PIXELS = 1 << 27
TABLE_VALUES = 1 << 29
JSON_BYTES = 128 << 20
YAML_BYTES = 256 << 10
NESTING = 32
MESH_CELLS = 2048
TEXTURE_SIDE = 8192
TEXTURED_FACES = 1_000_000
POINTS = 100_000_000
MP4_SIDE = 8192
GIF_PIXELS = 1 << 28
