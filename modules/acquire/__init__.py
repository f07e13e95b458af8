"""A pyramid sensor's frames, made ready for the control matrix."""
