"""The keys and values that both the declaration and the step name."""

# Each optional stream, with the value that it has when it is absent.
PER_MODE = {"sname_gainfact": 1, "sname_multfact": 1, "sname_limitfact": 1, "sname_zeropoint": 0}
