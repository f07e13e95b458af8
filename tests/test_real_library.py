"""Frames to and from the real ImageStreamIO. Set IMAGESTREAMIO_LIBRARY to a 2.00 build's `.so`."""

import os

import numpy as np
import pytest
from support import EXAMPLES, python

from fpsframe import FPS, Stream

pytestmark = pytest.mark.skipif(
    "IMAGESTREAMIO_LIBRARY" not in os.environ, reason="needs IMAGESTREAMIO_LIBRARY"
)

# It blocks in the library's semwait, with no timeout: only our posts can wake it.
PEER = """
    import ctypes as c
    milk = c.CDLL(os.environ["IMAGESTREAMIO_LIBRARY"])
    cam, out = c.create_string_buffer(1024), c.create_string_buffer(1024)
    def pixels(image):
        return np.ctypeslib.as_array(c.POINTER(c.c_float).from_buffer(image, 128), (4, 6))
    if sys.argv[1] == "milk":
        assert not milk.ImageStreamIO_createIm(cam, b"cam", 2, (c.c_uint32 * 2)(6, 4), 9, 1, 5, 3)
    else:
        assert not milk.ImageStreamIO_openIm(cam, b"cam")
    print("ready")
    input()
    assert not milk.ImageStreamIO_openIm(out, b"out")
    index = milk.ImageStreamIO_getsemwaitindex(out, 0)
    milk.ImageStreamIO_semflush(out, c.c_long(index))
    right = 0
    for n in range(2000):
        pixels(cam)[:] = np.arange(24).reshape(4, 6) + n
        milk.ImageStreamIO_UpdateIm(cam)
        milk.ImageStreamIO_semwait(out, index)
        right += (pixels(out) == 3 * pixels(cam)).all()
    print(right)
"""


@pytest.mark.parametrize("wait", ["sleep", "spin"])
@pytest.mark.parametrize("creator", ["milk", "fpsframe"])
def test_frames_pass_both_ways(creator, wait):
    if creator == "fpsframe":
        Stream.create("cam", (4, 6))
    with python(PEER, creator) as peer:
        assert peer.stdout.readline() == "ready\n"
        values = {"sname_in": "cam", "sname_out": "out", "gain": 3, "procinfo.wait": wait}
        loop = FPS.create("loop", EXAMPLES / "scale_compiled.py", values)
        loop.run_start()
        assert peer.communicate("go\n", timeout=60)[0].splitlines()[-1] == "2000"
    assert (loop.processinfo.loopcnt, loop.processinfo.missed) == (2000, 0)
    np.testing.assert_array_equal(Stream("cam").read(), np.arange(24).reshape(4, 6) + 1999)
