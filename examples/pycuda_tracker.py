"""A module written in PyCUDA: it flat-fields each frame on the GPU, and measures its shift there.

    fps create tracker examples/pycuda_tracker.py sname_in=cam sname_flat=flat sname_ref=ref \
        sname_out=shift GPUindex=0

The corrected frame never leaves the card: `XCorr` takes PyCUDA's array as it is.
"""

from contextlib import ExitStack

import numpy as np

from fpsframe import Module, Step, param

module = Module(
    "Flat-field frames in PyCUDA, and find their shift from a reference",
    {
        "sname_in": param.input_stream("Camera frames"),
        "sname_flat": param.input_stream("Each pixel's response"),
        "sname_ref": param.input_stream("Reference, already corrected"),
        "sname_out": param.output_stream("dx and dy"),
        "bias": param.number(0.0, "Level to subtract", unit="counts", live=True),
        "GPUindex": param.gpu_index(),
    },
)

SOURCE = """
__global__ void correct(float* pixels, const float* flat, float bias, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) pixels[i] = (pixels[i] - bias) / flat[i];
}
"""


@module.conf
def conf(conf):
    if conf.gpu is None:
        conf.problem("GPUindex", "this module runs only on a GPU")
    streams = [conf.stream(key) for key in ("sname_in", "sname_flat", "sname_ref")]
    if len({stream.shape for stream in streams if stream}) > 1:
        conf.problem("sname_in", "the frames, the flat and the reference must have one shape")


@module.run
def run(run):
    from fpsframe.modules.xcorr import XCorr
    from pycuda import compiler, driver, gpuarray

    # The primary context is the one that fpsframe's kernels use too.
    driver.init()
    context, cleanup = driver.Device(run.gpu).retain_primary_context(), ExitStack()
    context.push()
    cleanup.callback(context.pop)

    frame, out = run.input("sname_in", np.float32), run.output("sname_out", 2)
    pixels, flat = gpuarray.to_gpu(frame), gpuarray.to_gpu(run.input("sname_flat", np.float32))
    correct = compiler.SourceModule(SOURCE).get_function("correct")
    launch = {"block": (256, 1, 1), "grid": (-(-frame.size // 256), 1)}
    xcorr = XCorr(run.input("sname_ref", np.float32), gpu=run.gpu)
    xcorr(pixels)  # compiles its kernels before the first frame

    def step(p):
        pixels.set(frame)
        correct(pixels, flat, np.float32(p.bias), np.int32(frame.size), **launch)
        match = xcorr(pixels)
        out[:] = match.shift[0]
        return match.status[0] == 0

    return Step(step).holding(cleanup)
