"""HCIPy's atmosphere, mirror and Shack-Hartmann optics, as a bench that speaks only streams.

It needs `pip install hcipy`. hcipy_loop.py closes a loop around it.
"""

import numpy as np

from fpsframe import Module, Step, param

LENSLETS, PIXELS = 11, 12
DIAMETER, BEAM = 3.0, 5e-3  # m
SENSING, SCIENCE = 0.7e-6, 1.6e-6  # wavelengths, m
FRAME_SECONDS, PHOTONS = 1e-3, 1e6

module = Module(
    "A telescope simulated by HCIPy",
    {
        "sname_dm": param.input_stream("Mirror: (12, 12) µm of surface"),
        "sname_out": param.output_stream("Sensor frames; also <out>_psf, whose peak is the Strehl"),
        "atmosphere": param.switch(True, "OFF leaves a flat wavefront, to calibrate", live=True),
    },
    defaults={"procinfo.triggermode": "immediate"},
)


@module.run
def run(run):
    import hcipy

    np.random.seed(1)
    grid = hcipy.make_pupil_grid(LENSLETS * PIXELS, DIAMETER)
    aperture = hcipy.make_obstructed_circular_aperture(DIAMETER, 0.15)(grid)
    strength = hcipy.Cn_squared_from_fried_parameter(0.08, 500e-9)
    air = hcipy.InfiniteAtmosphericLayer(grid, strength, L0=25, velocity=15, seed=1)
    bumps = hcipy.make_gaussian_influence_functions(grid, LENSLETS + 1, DIAMETER / LENSLETS, 0.3)
    mirror = hcipy.DeformableMirror(bumps)
    relay = hcipy.Magnifier(BEAM / DIAMETER)
    lenslets = hcipy.SquareShackHartmannWavefrontSensorOptics(
        grid.scaled(BEAM / DIAMETER), 100, LENSLETS, BEAM
    )
    focal_grid = hcipy.make_focal_grid(4, 8, spatial_resolution=SCIENCE / DIAMETER)
    imager = hcipy.FraunhoferPropagator(grid, focal_grid)
    perfect_peak = imager(hcipy.Wavefront(aperture, SCIENCE)).power.max()

    def step(p, command, frame, psf):
        def corrected(wavelength):
            light = hcipy.Wavefront(aperture, wavelength)
            return mirror(air(light) if p.atmosphere else light)

        mirror.actuators = command.ravel() * 1e-6
        air.t += FRAME_SECONDS * p.atmosphere
        spots = lenslets(relay(corrected(SENSING))).power
        frame[:] = hcipy.large_poisson(spots * PHOTONS / spots.sum()).reshape(frame.shape)
        psf[:] = imager(corrected(SCIENCE)).power.shaped / perfect_peak

    frame = run.output("sname_out", grid.shape, np.uint16)
    psf = run.output("sname_out", focal_grid.shape, suffix="_psf")
    return Step(step, run.input("sname_dm", np.float64), frame, psf)
