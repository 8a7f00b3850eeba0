"""The split of a graph into CPU head, NPU body and CPU tail, and its explanation."""
