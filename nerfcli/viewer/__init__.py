"""A run in the browser.

The server's thread only notes what the pages ask for. Whoever calls the `Viewer` does all the work, so nothing here
needs a lock, and rendering never meets a step of training.
"""
