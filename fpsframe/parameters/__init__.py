"""Parameters: how they are declared, and the shared block (the FPS) that holds their values."""
