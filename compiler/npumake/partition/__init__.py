"""The split of a graph into segments on the CPU and on the NPU, and its explanation."""
