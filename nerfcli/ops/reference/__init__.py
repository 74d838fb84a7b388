"""Every op in plain torch. These are the specification, and run on any device and in any precision."""

from nerfcli.ops.reference.adam import adam_step
from nerfcli.ops.reference.casting import cast_pixels
from nerfcli.ops.reference.compositing import composite, resample
from nerfcli.ops.reference.drawing import draw_pixels
from nerfcli.ops.reference.encoder import encode
from nerfcli.ops.reference.learning import fill_sky, update_errors, update_sky, update_trust
from nerfcli.ops.reference.marching import march
from nerfcli.ops.reference.occupancy import brick_corners, occupy, pack_bricks, wanted_bricks
from nerfcli.ops.reference.pixel_loss import pixel_loss
from nerfcli.ops.reference.probes import cast_probes

__all__ = [
    "adam_step",
    "brick_corners",
    "cast_pixels",
    "cast_probes",
    "composite",
    "draw_pixels",
    "encode",
    "fill_sky",
    "march",
    "occupy",
    "pack_bricks",
    "pixel_loss",
    "resample",
    "update_errors",
    "update_sky",
    "update_trust",
    "wanted_bricks",
]
