"""Turbulence, a mirror and a Shack-Hartmann camera."""
