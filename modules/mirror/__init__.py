"""Streams between hosts, over ZeroMQ."""
