"""The keys and values that both the declaration and the step name."""

MEASURE = -1
