"""What goes on around training: the run's folder and logs, resuming, several ranks, and the closing diagnosis."""
