"""Between streams and files, in time: the player and the recorder."""
