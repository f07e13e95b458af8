"""`fps call`: one use of a module with no lasting FPS, where any stream may be a file."""
