"""What `fps demo` runs. The demos find their modules by name."""
