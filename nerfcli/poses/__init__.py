"""From a video, or photographs without poses, to a capture. pycolmap is loaded only once it is needed."""

from nerfcli.poses.estimation import estimate_poses
from nerfcli.poses.report import PoseReport
from nerfcli.poses.settings import PoseSettings
from nerfcli.poses.sources import is_video, needs_poses

__all__ = ["PoseReport", "PoseSettings", "estimate_poses", "is_video", "needs_poses"]
