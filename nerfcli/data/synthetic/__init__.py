"""Procedural captures with known geometry, for the demo and the tests. Nothing here shares code with the readers."""

from nerfcli.data.synthetic.writer import Truth, write_scene

__all__ = ["Truth", "write_scene"]
