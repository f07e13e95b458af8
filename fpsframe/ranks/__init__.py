"""One job over the ranks of `mpirun`."""
