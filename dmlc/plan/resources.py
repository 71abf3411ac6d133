"""Places weights and shared buffers in their resources.

DirectML sizes its own resources only once a graph is compiled on a device. The rules for those, which the
`directml` device and the C++ runtime apply at creation, are in RESOURCE_RULES.
"""

from collections import defaultdict
from dataclasses import replace

from dmlc.dims import Size, align, hint
from dmlc.dml.program import Buffer, Partition

# DirectML asks for 16. A cache line suits the other devices' vector loads too.
OFFSET_ALIGNMENT = 64

RESOURCE_RULES = {
    "weights": "one buffer, app-owned first; the part that DirectML owns is released after initialization",
    "persistent": "one for each partition, written by its initializer and kept for as long as the graph",
    "temporary": "one, as large as the initializer or any partition needs, shared between them",
    "descriptors": "as many as the initializer or all partitions need, for each frame in flight",
}


def place_weights(buffers: list[Buffer]) -> tuple[int, int]:
    """Give each weight its offset. Returns the bytes that outlive initialization, and the bytes of all."""
    end = 0
    ends = []
    for owned in (False, True):
        for index, buffer in enumerate(buffers):
            if buffer.role == "weight" and buffer.tensor.owned == owned:
                buffers[index] = replace(buffer, offset=end)
                end += hint(align(buffer.tensor.total_bytes, OFFSET_ALIGNMENT))
        ends.append(end)
    return ends[0], ends[1]


def place_shared(buffers: list[Buffer], partitions: list[Partition]) -> Size:
    """Give each shared buffer its offset, and return the bytes of all.

    Sizes may be symbolic, so a range is reused only by a buffer of the very same size.
    """
    last_use = {index: at for at, partition in enumerate(partitions) for index in partition.outputs + partition.inputs}
    free: dict[Size, list[Size]] = defaultdict(list)
    end: Size = 0
    for at, partition in enumerate(partitions):
        for index in partition.outputs:
            if buffers[index].role == "shared":
                size = buffers[index].tensor.total_bytes
                if not free[size]:
                    free[size].append(end)
                    end += align(size, OFFSET_ALIGNMENT)
                buffers[index] = replace(buffers[index], offset=free[size].pop())
        for index in partition.inputs + partition.outputs:
            if buffers[index].role == "shared" and last_use[index] == at:
                free[buffers[index].tensor.total_bytes].append(buffers[index].offset)
    return end
