"""A mottled ball on a mottled floor, ray-traced from known places, and the files that cameras would save of it."""

import itertools
import subprocess

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe
from PIL import Image
from scipy import ndimage

WIDTH, HEIGHT, FOCAL = 256, 192, 230.0


def mottle(shape, seed=0):
    """Grey levels from 0 to 255, with blobs of two sizes, that repeat at the edges."""
    noise = np.random.default_rng(seed).normal(size=shape)
    layers = [ndimage.gaussian_filter(noise, sigma, mode="wrap") for sigma in (1.3, 4)]
    return np.clip(128 + 35 * sum(layer / layer.std() for layer in layers), 0, 255)


def orbit(count, degrees):
    """Cameras' centres along an arc that rises and falls."""
    angle = np.radians(degrees) * np.arange(count) / count
    return np.column_stack([3 * np.cos(angle), 3 * np.sin(angle), 3.6 + 0.4 * np.sin(3 * angle)])


def photograph(centres, same_from_behind=False, focals=(FOCAL,), fisheye=False):
    solid = mottle((96, 96, 96))
    if same_from_behind:
        solid = np.clip(128 + (solid + np.roll(solid[::-1, ::-1], 1, axis=(0, 1)) - 256) / 2**0.5, 0, 255)
    return [_trace(solid, centre, focal, fisheye) for centre, focal in zip(centres, itertools.cycle(focals))]


def _trace(solid, centre, focal, fisheye):
    forward = -centre / np.linalg.norm(centre)
    right = np.cross(forward, [0, 0, 1]) / np.hypot(*forward[:2])
    y, x = np.mgrid[:HEIGHT, :WIDTH][..., None] + 0.5
    radius = np.hypot(x - WIDTH / 2, y - HEIGHT / 2)
    along = radius / np.tan(radius / focal) if fisheye else focal
    rays = along * forward + (x - WIDTH / 2) * right + (y - HEIGHT / 2) * np.cross(forward, right)
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    nearest = -rays @ centre
    inside = 1.2**2 - centre @ centre + nearest**2
    depth = np.minimum(
        -centre[2] / np.minimum(rays[..., 2], -0.1), np.where(inside > 0, nearest - np.abs(inside) ** 0.5, np.inf)
    )
    points = np.moveaxis(centre + depth[..., None] * rays, -1, 0)
    grey = ndimage.map_coordinates(solid, 20 * points, order=1, mode="grid-wrap")
    return Image.fromarray(grey.astype(np.uint8)).convert("RGB")


def panorama(centre, width=384):
    """From inside a mottled ball of radius 2."""
    turn, rise = np.meshgrid(*(np.pi * ((np.arange(n) + 0.5) * 2 / width - n / width) for n in (width, width // 2)))
    rays = np.stack([np.cos(rise) * np.sin(turn), np.cos(rise) * np.cos(turn), -np.sin(rise)], axis=-1)
    nearest = -rays @ centre
    points = centre + (nearest + (4 - centre @ centre + nearest**2) ** 0.5)[..., None] * rays
    grey = ndimage.map_coordinates(mottle((64, 64, 64)), 14 * np.moveaxis(points, -1, 0), order=1, mode="grid-wrap")
    return Image.fromarray(grey.astype(np.uint8)).convert("RGB")


def ffmpeg(*arguments, feed=None):
    subprocess.run([get_ffmpeg_exe(), "-v", "error", *map(str, arguments)], input=feed, check=True)


def write_video(path, frames, *options):
    """frames: 8-bit RGB."""
    frames = np.stack(frames)
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", 30, "-i", "-"]
    ffmpeg(
        *raw, "-pix_fmt", "yuv420p", "-crf", 12, "-preset", "ultrafast", *options, f"file:{path}", feed=frames.tobytes()
    )
    return path


def hlg_signal(nits):
    """ITU-R BT.2100, forwards: from [..., 3] of light on a display of 1,000 nits."""
    luminance = nits @ [0.2627, 0.6780, 0.0593] / 1000
    scene = nits / 1000 * luminance[..., None] ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def pq_signal(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def as_hdr(srgb, signal):
    """The BT.2020 signal for 8-bit sRGB colours, with their white at 203 nits. The matrix is that of BT.2087."""
    light = ((np.asarray(srgb) / 255 + 0.055) / 1.055) ** 2.4
    widening = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    return signal(203 * light @ widening.T)
