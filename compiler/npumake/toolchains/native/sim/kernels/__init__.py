"""The compute engine's inner loops, in integers throughout. numba compiles them for this CPU and caches them on disk.

They reach operands by address and check no bounds: `sim.compute` sees to it that the shapes agree.
"""
