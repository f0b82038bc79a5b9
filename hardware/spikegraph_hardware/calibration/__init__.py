"""Apply a fitted calibrator. A run, a bundle, a changing graph and Lava's readout all do so here.

`spikegraph.calibration` fits them, and has a module of the same name for each method.
"""
