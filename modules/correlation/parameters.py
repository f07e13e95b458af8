"""The parameters that both correlators have."""

from fpsframe import param

MINPEAK, MARGIN = 0.4, 0.2

JUDGING = {
    "minpeak": param.number(MINPEAK, "Least coefficient of a match", min=0, max=1, live=True),
    "margin": param.number(
        MARGIN, "How far a match must stand above any other peak", min=0, max=1, live=True
    ),
}
COUNTS = {
    "status.good": param.integer(0, "Results with status 0 in the last frame", set_by="run"),
    "status.nonfinite": param.integer(0, "Frames with NaN or infinite pixels", set_by="run"),
}
