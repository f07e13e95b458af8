"""processinfo: one process's state, control word, heartbeat, counters and timing."""
