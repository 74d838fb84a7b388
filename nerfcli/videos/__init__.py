"""Videos along a camera path, and files of cameras."""
