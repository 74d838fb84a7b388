"""Every op in plain torch. These are the specification, and run on any device and in any precision."""

from nerfcli.ops.reference.adam import adam_step
from nerfcli.ops.reference.compositing import composite, resample
from nerfcli.ops.reference.encoder import encode
from nerfcli.ops.reference.marching import march
from nerfcli.ops.reference.occupancy import brick_corners, occupy, pack_bricks, wanted_bricks

__all__ = [
    "adam_step",
    "brick_corners",
    "composite",
    "encode",
    "march",
    "occupy",
    "pack_bricks",
    "resample",
    "wanted_bricks",
]
