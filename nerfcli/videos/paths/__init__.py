"""Camera paths: made from the training cameras, or read from a file."""
