"""Works out what each partition reads and writes: the one list from which both binding tables derive."""

from dataclasses import replace

from dmlc.dml.program import Buffer, Operator, Partition

_SLOT_ORDER = {"input": 0, "output": 1, "shared": 2, "weight": 3}


def connect_partitions(groups: list[list[Operator]], buffers: list[Buffer]) -> tuple[list[Partition], list[Buffer]]:
    """The partitions, and the buffers with each that leaves its partition marked as shared."""
    reads = [dict.fromkeys(i for op in group for i in op.inputs if i is not None) for group in groups]
    writes = [dict.fromkeys(i for op in group for i in op.outputs if i is not None) for group in groups]
    imported = {index for read, written in zip(reads, writes) for index in read if index not in written}
    # An output that an operator cannot omit needs an edge even if nothing reads it, so it leaves the graph.
    unread = {index for read, written in zip(reads, writes) for index in written if index not in read}
    buffers = [
        replace(buffer, role="shared") if buffer.role == "intermediate" and (i in imported or i in unread) else buffer
        for i, buffer in enumerate(buffers)
    ]

    def slots(indices: list[int]) -> tuple[int, ...]:
        return tuple(sorted(indices, key=lambda index: (_SLOT_ORDER[buffers[index].role], index)))

    partitions = [
        Partition(
            tuple(group),
            inputs=slots([index for index in read if index not in written]),
            outputs=slots([index for index in written if buffers[index].role != "intermediate"]),
        )
        for group, read, written in zip(groups, reads, writes)
    ]
    return partitions, buffers
