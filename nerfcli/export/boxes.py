"""The two options that crop an export. Imports no torch."""

from nerfcli.errors import UserError

Corners = tuple[float, float, float, float, float, float]
FARTHEST = 1e15


def check_boxes(box: Corners | None, upright_box: Corners | None) -> None:
    if box and upright_box:
        raise UserError("--box and --upright-box are two ways to give the same crop. Keep one of them.")
    option, corners = ("--box", box) if box else ("--upright-box", upright_box)
    for axis, low, high in zip("xyz", corners[:3], corners[3:], strict=True) if corners else ():
        if not -FARTHEST < low < high < FARTHEST:
            raise UserError(
                f"{option} runs from {low:.12g} to {high:.12g} along {axis}, but each side must rise and be finite. "
                "Give the low corner and then the high one: X0 Y0 Z0 X1 Y1 Z1."
            )
