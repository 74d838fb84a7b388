"""python -m nerfcli.data.synthetic KIND FOLDER|FILE.mp4"""

import sys
from pathlib import Path

import tyro

from nerfcli.data.synthetic import Lens, write_scene, write_walk
from nerfcli.data.synthetic.scenes import Kind
from nerfcli.errors import NerfError


def main(
    kind: Kind, folder: Path, /, size: int = 200, views: int = 48, test_views: int = 4, lens: Lens = "pinhole"
) -> None:
    """Write a procedural capture.

    Args:
        kind: The scene.
        folder: Where to write it: a new or empty folder. A name that ends in .mp4 gets a video of a walk.
        size: The pictures' height in pixels.
        views: Pictures to train on.
        test_views: Pictures to hold out.
        lens: The cameras' lens.
    """
    try:
        if folder.suffix.lower() == ".mp4":
            write_walk(folder, kind, size=size, views=views)
            print(f"Wrote {views} frames to {folder}")
            return
        write_scene(folder, kind, size=size, views=views, test_views=test_views, lens=lens)
    except NerfError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    print(f"Wrote {views} training and {test_views} test views to {folder}")


if __name__ == "__main__":
    tyro.cli(main)
