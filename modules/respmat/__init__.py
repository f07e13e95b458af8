"""Measuring a sensor's response to a mirror."""
