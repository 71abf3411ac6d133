"""Generates Triton kernels, each standing for a run of operators.

`lower` turns operators into tasks, `fuse` gathers the tasks into groups, each group's first task writes
candidate kernels for the whole group, and `tune` keeps the fastest.
"""
