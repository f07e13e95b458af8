"""The one loop: obey the control word, wait for the trigger, step, publish, and time it all."""
