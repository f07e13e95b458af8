"""What `fps demo` runs. The demos use only the public API, and modules by name."""
