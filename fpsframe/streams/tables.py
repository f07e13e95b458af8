"""Tables of numbers as people save them, such as a list of points."""

import csv
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import BadFile

MAX_TABLE_BYTES = 256 * 2**20
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
# Such as "x", "X (px)" and "COORDINATE_X".
_AXIS_TITLE = re.compile(r"(?:(?:coord\w*|pos\w*)[_ ])?([xy])(?: ?[(\[].*)?", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet's error
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """The cells of each line that has any, with its number."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise BadFile(f"it is over the limit of {MAX_TABLE_BYTES:,} bytes for a table")
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\N{MINUS SIGN}", "-")
    lines = [line.strip(" ") for line in text.splitlines()]
    # The later half of the lines with digits is data, whatever titles come first.
    data = [line for line in lines if re.match(r"[^#]*\d", line)]
    sample = "".join(data[(len(data) - 1) // 2 :])
    separator = next((mark for mark in ";\t|," if mark in sample), " ")
    if separator == " ":  # a unit, as in "X (px)", is not a column
        lines = [re.sub(r" +(?=[(\[])", "", line) for line in lines]
    cells = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [(number, [cell.strip() for cell in row]) for number, row in enumerate(cells, 1)]
    return [(number, row) for number, row in rows if any(row)]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".")))


def read_numbers(path: Path) -> NDArray[np.float64]:
    """Lines of text may come first. If the last of them names an x and a y, only those are read."""
    rows, titles = _rows(path), []
    while rows and (_COMMENT.match(rows[0][1][0]) or not any(map(_is_number, rows[0][1][:2]))):
        titles = [cell.lstrip("# ") for cell in rows.pop(0)[1] if cell != "#"]
    rows = [(number, row) for number, row in rows if not _COMMENT.match(row[0])]
    if not rows:
        raise BadFile("it holds no rows of numbers in UTF-8")
    axes = [found and found[1].lower() for found in (_AXIS_TITLE.fullmatch(t) for t in titles)]
    if axes.count("x") == axes.count("y") == 1:
        wanted = [axes.index("x"), axes.index("y")]
        if any(rows[0][1][len(titles) :]) or len(rows[0][1]) < len(titles):
            raise BadFile(f"line {rows[0][0]} does not line up with the titles {titles[:8]}")
    else:
        wanted = [column for column, cell in enumerate(rows[0][1]) if cell]
    table, width = [], len(rows[0][1])
    for number, row in rows:
        cells = [row[column] for column in wanted if column < len(row) and _is_number(row[column])]
        if len(cells) < len(wanted) or any(row[width:]):
            raise BadFile(f"line {number} should hold {len(wanted)} numbers, but has {row[:8]}")
        table.append(cells)
    commas = [cell for cells in table for cell in cells if "," in cell]
    if commas and all(map(_LIKE_THOUSANDS.fullmatch, commas)):
        raise BadFile(f"{commas[0]} may have a decimal comma or mark thousands: use decimal points")
    if commas and (points := [cell for cells in table for cell in cells if "." in cell]):
        raise BadFile(f"it has both {commas[0]} and {points[0]}: use decimal points only")
    return np.array([[float(cell.replace(",", ".")) for cell in cells] for cells in table])
