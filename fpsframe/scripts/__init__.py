"""The command language of milk's fpsCTRL, from a file or a FIFO."""
