"""A run in the browser.

The server's threads only note what the page asks for. All rendering is done by whoever calls the `Viewer`, so it
never meets a step of training.
"""

from nerfcli.viewer.server import serving
from nerfcli.viewer.viewer import TrainingViewer, Viewer

__all__ = ["TrainingViewer", "Viewer", "serving"]
