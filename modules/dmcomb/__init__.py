"""The sum of a mirror's channels."""
