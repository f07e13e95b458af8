"""Work over the ranks of an `mpirun` job. Rank 0 does all that one process would; the rest help."""
