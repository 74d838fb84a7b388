"""What the cameras, silhouettes and points of a capture say about its scene: the parts of scene_fit and support."""
