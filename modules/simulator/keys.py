"""The keys and values that both the declaration and the step name."""

MOST_DELAY = 32
