"""Splats for the browser: SPZ's bytes, in an order that compresses better and that the shader reads as it stands.

A splat is a row of 16-byte texels: position (three words), colour and opacity, rotation, scales and a spare byte, and
then the harmonics.
"""

import base64
import zlib
from typing import Any

import numpy as np

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.evaluation.selection import spread
from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.formats import quantizing
from nerfcli.splats.gaussians import Splats, morton_order
from nerfcli.splats.pipeline import SplatPipeline, fitted_focal

TEXEL_BYTES = 16
MAX_CAMERAS = 1000  # of which the nearest says how the splats are filtered


def require_browser_count(count: int) -> None:
    if count > limits.BROWSER_SPLATS:
        raise UserError(
            f"{count:,} splats are more than a browser can be given: the limit is {limits.BROWSER_SPLATS:,}. "
            "Fit fewer with --count."
        )


def packed_scene(drawn: SplatPipeline) -> tuple[dict[str, Any], Splats]:
    """What web/renderer.js draws, and the splats as it will have them. Both are in the upright space."""
    to_upright, frames = drawn.frame.upright_to_field.inverse(), spread(list(range(len(drawn.cameras))), MAX_CAMERAS)
    splats, eyes = drawn.splats.moved(to_upright), to_upright.points(drawn.cameras.poses[frames, :, 3].cpu().numpy())
    require_browser_count(len(splats))
    unit = quantizing.change_of_unit(splats) if len(splats) else Similarity()
    packed = quantizing.pack(splats.moved(unit))
    positions = packed.fixed_positions
    order = morton_order(splats.means).numpy()
    steps = np.diff(positions[order], axis=0, prepend=0)
    unsigned = (steps << 1 ^ steps >> 63).astype("<u4", order="C")  # zigzag: small steps back have zero high bytes too
    spare = np.zeros_like(packed.opacities)
    colors, harmonics = _channel_differences(packed.colors), _channel_differences(packed.harmonics)
    others = np.hstack([colors, packed.opacities, packed.rotations, packed.scales, spare, harmonics])
    rows = np.hstack([unsigned.view(np.uint8), others[order]])
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % TEXEL_BYTES)])
    scene = {
        "count": len(splats),
        "coefficients": splats.harmonics.shape[1] - 1,
        "texels": rows.shape[1] // TEXEL_BYTES,
        "positionUnit": 2.0**-packed.fractional_bits / unit.scale,
        "scaleUnit": 1 / unit.scale,
        "background": drawn.background,
        "cameras": np.column_stack([eyes, [fitted_focal(drawn, frame).mean() for frame in frames]]).round(4).tolist(),
        "data": base64.b64encode(_deflated(rows.T)).decode(),
    }
    return scene, quantizing.unpack(packed).moved(unit.inverse())


def _channel_differences(values: np.ndarray) -> np.ndarray:
    """Red, green less red and blue less green, modulo 256. The channels are alike, so these take fewer bits."""
    return np.diff(values.reshape(-1, 3), prepend=np.uint8(0)).reshape(values.shape)


def _deflated(planes: np.ndarray) -> bytes:
    """Each plane gets a Huffman code of its own. In such noise, a search for repeats beyond runs only costs bits."""
    stream = zlib.compressobj(9, memLevel=9, strategy=zlib.Z_RLE)
    return b"".join(stream.compress(plane.tobytes()) + stream.flush(zlib.Z_BLOCK) for plane in planes) + stream.flush()
