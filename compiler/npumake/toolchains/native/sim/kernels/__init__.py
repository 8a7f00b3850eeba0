"""The compute engine's inner loops, in integers throughout. numba compiles them once for this CPU.

They reach operands by address and check no bounds: `sim.steps` sees to it that the shapes agree.
"""
