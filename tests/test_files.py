"""Files in and out of streams."""

import imageio.v3
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from support import fps, python, sharing_files

from fpsframe import BadFile, BadInput, Stream, load_stream, read_image, save_stream, write_image

# The shape, dtype, sum of the finite values and count of NaN that the data's README gives.
FORMATS = {
    "mmirs_camera1_ref.fits": ((512, 512), "uint16", 353489014, 0),
    "mmirs_camera1_ref_16bit.png": ((512, 512), "uint16", 353489014, 0),
    "mmirs_camera1_ref_16bit_be.tif": ((512, 512), "uint16", 353489014, 0),
    "chessboard_GRAY_U16.tif": ((200, 200), "uint16", 5100000, 0),
    "scale.fits": ((21, 20), "float32", None, 0),
    "o4sp040b0_raw.fits": ((44, 62), "uint16", None, 0),
    "arange.fits": ((7, 10, 11), "int32", 296056, 0),
    "m13.fits": ((300, 300), "int16", 13293397, 0),
    "m13_rice.fits": ((300, 300), "int16", 13293397, 0),
    "compressed_with_nan.fits": ((12, 12), "float64", None, 1),
    "heliographic_phase_map.fits.gz": ((181, 361), "float32", None, 32768),
}
RANGES = {"scale.fits": (491.882, 2726.615), "o4sp040b0_raw.fits": (1487, 1515)}


def test_the_table_covers_every_file(data):
    assert {path.name for path in (data / "real/formats").iterdir()} == set(FORMATS)


@pytest.mark.parametrize("name", FORMATS)
def test_real_files_load_and_save_back_unchanged(data, tmp_path, name):
    shape, dtype, total, nans = FORMATS[name]
    stream = load_stream(data / "real/formats" / name, "s")
    pixels = stream.read()
    assert (pixels.shape, pixels.dtype, np.isnan(pixels).sum()) == (shape, dtype, nans)
    assert total is None or pixels.sum() == total
    if name in RANGES:
        assert (pixels.min(), pixels.max()) == pytest.approx(RANGES[name], abs=1e-3)
    if name.startswith("mmirs"):
        assert pixels[100, 200] == 1175
    readers = {".fits": fits.getdata, ".tif": tifffile.imread, ".png": imageio.v3.imread}
    for copy in (name, "copy.fits", "copy.tif", "copy.npy"):
        save_stream("s", tmp_path / copy)
        suffix = (tmp_path / copy.removesuffix(".gz")).suffix
        saved = readers.get(suffix, np.load)(tmp_path / copy)
        assert saved.dtype.name == dtype
        np.testing.assert_array_equal(saved, pixels)
    assert dict(load_stream(tmp_path / "copy.fits", "again").keywords) == dict(stream.keywords)


def test_another_hdu_can_be_chosen(data):
    file = data / "real/formats/o4sp040b0_raw.fits"
    np.testing.assert_array_equal(read_image(file, hdu=4).data, fits.getdata(file, 4))
    with pytest.raises(BadFile, match=r"images in HDUs \[1, 4\]"):
        read_image(file, hdu=2)


@pytest.mark.parametrize("ending", [".fits", ".FITS.gz", ".tif", ".npy"])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "uint64", "int64", "float16", "float64"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (5, 4, 3), (1, 7)])
def test_extreme_values_and_colour_like_cubes_survive(tmp_path, ending, dtype, shape):
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    pixels = np.resize(np.array([limits.min, limits.max, 0, 1], dtype), shape)
    write_image(tmp_path / f"a{ending}", pixels)
    found = read_image(tmp_path / f"a{ending}").data
    assert (found.shape, found.tolist()) == (shape, pixels.tolist())


@pytest.mark.parametrize("ending", [".png", ".bmp", ".tif"])
def test_grey_saved_as_rgb_loads_and_colour_is_refused(tmp_path, ending, rng):
    colour, file = rng.integers(0, 256, (6, 8, 3), np.uint8), tmp_path / f"a{ending}"
    for grey in (colour[..., 0], colour[..., [0, 0, 0]]):
        imageio.v3.imwrite(file, grey)
        np.testing.assert_array_equal(read_image(file).data, colour[..., 0])
    imageio.v3.imwrite(file, colour)
    with pytest.raises(BadFile, match="colour"):
        read_image(file)


def test_a_tiff_stack_written_page_by_page_loads_whole(tmp_path, rng):
    cube = rng.integers(0, 9999, (4, 6, 8), np.uint16)
    for plane in cube:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True, compression="lzw")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").data, cube)


@pytest.mark.parametrize("ending", [".fits", ".fits.gz", ".tif", ".png", ".bmp", ".npy"])
def test_a_truncated_or_foreign_file_is_refused_and_changes_nothing(tmp_path, folder, ending, rng):
    file = tmp_path / f"a{ending}"
    write_image(file, rng.integers(0, 256, (90, 90), np.uint8))
    load_stream(file, "s")
    before, whole = sharing_files(folder), file.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:20], b"", b"just some text\n" * 300):
        file.write_bytes(content)
        with pytest.raises(BadFile, match=file.name):
            load_stream(file, "s")
    assert sharing_files(folder) == before


def test_a_refused_save_keeps_the_old_file(tmp_path, cam):
    (tmp_path / "a.png").write_text("precious")
    with pytest.raises(BadInput, match="not float32"):
        save_stream("cam", tmp_path / "a.png")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.png", "precious")]


def test_keywords_stay_text_in_a_fits_header(tmp_path):
    keywords = {"BZERO": 100, "NAXIS": 9, "END": 1, "a b=c": "it's µ\n", "LOST": float("nan")}
    Stream.create("s", data=np.ones((2, 2), np.int16), keywords=keywords | {"EXPTIME": 0.5})
    save_stream("s", tmp_path / "a.fits")
    pixels, header = fits.getdata(tmp_path / "a.fits", header=True)
    assert pixels.tolist() == [[1, 1], [1, 1]]
    wanted = {"MILK BZERO": 100, "a b_c": r"it's \xb5\n", "LOST": "nan", "EXPTIME": 0.5}
    assert {name: header[name] for name in wanted} == wanted


def test_loading_again_keeps_the_stream_and_its_readers(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(3))
    inode = Stream.create("s", data=np.zeros(3), keywords={"EXPTIME": 5}).path.stat().st_ino
    again = load_stream(tmp_path / "a.npy", "s")
    assert (again.path.stat().st_ino, again.cnt0, dict(again.keywords)) == (inode, 2, {})


def test_an_average_is_of_the_next_frames(tmp_path):
    Stream.create("s", data=np.array([9999], np.uint16))
    writer = """
        stream = Stream('s')
        for value in (1, 2, 4, 6):
            # The reader has taken the last frame once it sleeps on its semaphore again.
            while not any(stream.path.read_bytes()[offset] for offset in map(int, sys.argv[1:])):
                time.sleep(0.001)
            stream.write([value])
            while any(s.value for s in stream.semaphores if s.reader):
                time.sleep(0.001)
    """
    first_semaphore = 384 + 8 + 50 * 128
    with python(writer, *range(first_semaphore + 4, first_semaphore + 320, 32)):
        fps("stream", "save", "s", tmp_path / "a.fits", "--average", 4)
    assert fits.getdata(tmp_path / "a.fits") == [3.25]
    silent = fps(
        "stream", "save", "s", tmp_path / "b.fits", "--average=2", "--timeout=0.1", status=1
    )
    assert "no new frame" in silent.stderr
    assert not (tmp_path / "b.fits").exists()
