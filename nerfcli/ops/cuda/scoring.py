"""The built-in terms' gradients. The cameras' numbers are trusted: only the kernels that draw pixels write them."""

from torch import Tensor

from nerfcli.ops import comparison
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.sources import Program
from nerfcli.ops.cuda.stages import require_shape
from nerfcli.ops.structures import Composite, PixelLoss, Terms

SCORING = Program("scoring.cu")


def ray_values(like: Tensor, count: int) -> list[Tensor]:
    """Room for colour, opacity, depth and distortion."""
    return [like.new_empty(count, *row) for row in ((3,), (), (), ())]


def scoring(directions: Tensor, terms: Terms, scale: Tensor | float) -> tuple[tuple[object, ...], PixelLoss]:
    """`struct Scoring`, and the outputs that it will fill."""
    count, pixels, targets, log_gain = len(directions), len(terms.camera), terms.targets, terms.log_gain
    require_shape((count, 3), directions=directions)
    require_shape((pixels, 3), color=targets.color, background=targets.background)
    require_shape((pixels,), alpha=targets.alpha, weight=targets.weight, distance=terms.distance, is_sky=terms.is_sky)
    require_shape((pixels,), camera=terms.camera)
    require_shape((0 if log_gain is None else len(log_gain), 3), log_gain=log_gain)
    inside = all(first == end or pixels <= first < end <= count for first, end, _ in terms.weights[2:])
    if pixels > count or not inside or (terms.weights.flatness.end - terms.weights.flatness.first) % 3:
        raise ValueError("Each pixel needs a ray, probes must follow the pixels, and those of flatness come in threes.")
    loss = PixelLoss(directions.new_empty(pixels), directions.new_empty(pixels, 3))
    given = (pixels, *targets, terms.distance, terms.is_sky, terms.camera, log_gain, *terms.weights)
    factors = (scale, 1.0) if isinstance(scale, Tensor) else (None, scale)
    return (given, directions, *factors, *loss, None if log_gain is None else log_gain.grad), loss


def score(
    rendered: Composite, directions: Tensor, terms: Terms, scale: Tensor | float
) -> tuple[list[Tensor], PixelLoss]:
    count, device = len(directions), directions.device
    require_shape((count, 3), color=rendered.color)
    require_shape((count,), opacity=rendered.opacity, depth=rendered.depth, distortion=rendered.distortion)
    kernels = LIBRARY.kernels(SCORING, device, lambda: [comparison.pixel_loss(score, device)])
    (structure, loss), grads = scoring(directions, terms, scale), ray_values(directions, count)
    kernels.launch("score", count, structure, rendered[:4], grads)
    return grads, loss
