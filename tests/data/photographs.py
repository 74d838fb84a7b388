"""Captures built straight from files, so that no pose format stands between a test and the pixels."""

import numpy as np
import torch
from PIL import Image

from nerfcli.data.capture import Capture, FrameFiles
from nerfcli.geometry.cameras import Cameras


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def saved(path, values, **options):
    Image.fromarray(values).save(path, **options)
    return path


def capture_of(files, sizes, **others):
    count = len(files)
    poses = torch.eye(4, dtype=torch.float64)[:3].repeat(count, 1, 1)
    return Capture(
        source=files[0].image.with_name("transforms.json"),
        format="test",
        names=[frame.image.name for frame in files],
        splits=["train"] * count,
        cameras=Cameras(poses, torch.full((count, 4), 0.5), torch.tensor(sizes)),
        files=files,
        **others,
    )


def capture_of_arrays(folder, images):
    files = [FrameFiles(saved(folder / f"{index:03}.png", image)) for index, image in enumerate(images)]
    return capture_of(files, [image.shape[1::-1] for image in images])
