"""What the cameras, silhouettes and points of a capture say about its scene: its kind, its box and its support."""
