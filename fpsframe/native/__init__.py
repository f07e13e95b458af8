"""What compiled code is made of: the compiler's settings, atomics, libc, vectors and threads."""
