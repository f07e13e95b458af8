"""The keys and values that both the declaration and the step name."""

MODES, MASK = "sname_modes", "option.sname_mask"
REFIN, REFOUT, INTOT = "option.sname_refin", "option.sname_refout", "option.sname_intot"
OUTPUT = "sname_outmodesval"
