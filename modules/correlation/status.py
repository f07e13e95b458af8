"""Why a shift could not be measured. Any status but GOOD comes with a shift of NaN."""

GOOD, FLAT, WEAK, AT_EDGE, OUTSIDE, NOT_CONVERGED, NOT_FINITE = range(7)
STATUS_NAMES = (
    "good",
    "flat",
    "weak or ambiguous",
    "at the edge of the search range",
    "outside the image",
    "not converged",
    "not finite",
)
