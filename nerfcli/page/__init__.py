"""A scene of splats as one HTML file that draws itself."""
