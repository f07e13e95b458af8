"""Writes a stretched specimen as a folder of TIFFs, to try `normxcorr` on. Takes the folder."""

import sys
from pathlib import Path

import numpy as np

from fpsframe import write_image
from fpsframe.demos.patterns import speckle

folder = Path(sys.argv[1])
folder.mkdir()
for step in range(11):
    strain = 0.002 * step * np.diag([1, -0.3])  # along x, with a Poisson's ratio of 0.3
    picture = 2000 + 400 * speckle((200, 300), strain=strain)
    write_image(folder / f"step{step}.tif", picture.clip(0).astype(np.uint16))
