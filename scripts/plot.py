"""The benchmark's plot of PSNR against seconds, as SVG."""

import math
from pathlib import Path

LEFT, RIGHT, TOP, BOTTOM = 60, 520, 30, 290
COLORS = ("#0b63c5", "#777")


def write_plot(path: Path, curves: dict[str, dict[int, float]]) -> None:
    """curves: for each program, its PSNR after each number of seconds."""
    times = sorted({seconds for curve in curves.values() for seconds in curve})
    scores = [psnr for curve in curves.values() for psnr in curve.values()]
    low, high = math.floor(min(scores) - 0.5), math.ceil(max(scores) + 0.5)

    def x(seconds: float) -> float:
        return LEFT + 20 + (RIGHT - LEFT - 40) * math.log(seconds / times[0], times[-1] / times[0])

    def y(psnr: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (psnr - low) / (high - low)

    def text(across: float, down: float, words: object, anchor: str = "middle", color: str = "#222") -> str:
        return f'<text x="{across:.0f}" y="{down:.0f}" text-anchor="{anchor}" fill="{color}">{words}</text>'

    parts = ['<rect width="600" height="340" fill="white"/>', text(LEFT, TOP - 12, "PSNR on lego, dB", "start")]
    for psnr in range(low, high + 1):
        parts.append(f'<path d="M{LEFT} {y(psnr):.0f}H{RIGHT}" stroke="#e4e4e4"/>')
        parts.append(text(LEFT - 8, y(psnr) + 4, psnr, "end"))
    parts += [text(x(seconds), BOTTOM + 18, seconds) for seconds in times]
    parts.append(text((LEFT + RIGHT) / 2, BOTTOM + 38, "seconds of training"))
    for (name, curve), color in zip(curves.items(), COLORS, strict=True):
        points = [(round(x(seconds)), round(y(psnr))) for seconds, psnr in sorted(curve.items())]
        line = " ".join(f"{across},{down}" for across, down in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{color}" stroke-width="2"/>')
        parts += [f'<circle cx="{across}" cy="{down}" r="4" fill="{color}"/>' for across, down in points]
        parts.append(text(RIGHT + 4, points[-1][1] + 4, name, "start", color))
    opening = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="600" height="340" font-family="sans-serif" font-size="13">'
    )
    path.write_text("\n".join([opening, *parts, "</svg>\n"]))
