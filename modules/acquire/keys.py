"""The keys and values that both the declaration and the step name."""

# Each optional stream, with the value that it has when it is absent.
CALIBRATIONS = {"sname_dark": 0, "sname_flat": 1, "sname_mask": 1, "sname_ref": 0}
