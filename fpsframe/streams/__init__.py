"""Streams: named arrays in shared memory with a frame counter, in milk's ImageStreamIO format."""
