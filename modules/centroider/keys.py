"""The keys and values that both the declaration and the step name."""

CELL_CENTRE = -1
STREAMS = {
    "frame": "sname_in",
    "centres": "sname_centres",
    "dark": "sname_dark",
    "flat": "sname_flat",
    "reference": "sname_ref",
    "mask": "sname_mask",
    "filter": "sname_filter",
}
