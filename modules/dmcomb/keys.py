"""The keys and values that both the declaration and the step name."""

EXTRAS = [f"sname_extra{number}" for number in range(1, 10)]
CHANNELS = ["sname_in", "sname_flat", "sname_poke", *EXTRAS]
