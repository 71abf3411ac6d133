"""The host's cost of one `directml` run: python -m benchmarks.directml_overhead

It runs on the tests' stand-in with the kernels turned off, so it times dmlc's Python and the stand-in's checks.
It says nothing of DirectML's or a driver's own cost.
"""

import time
import timeit
from functools import partial
from unittest.mock import patch

import dmlc
from tests.directml.programs import X, chain
from tests.standin import StandIn
from tests.standin.graphs import Graph

CALLS = 2000


def main():
    print("operators  tensors    µs a run  API calls  objects created")
    for length in (1, 100):
        for where in ("host", "device"):
            with StandIn() as machine, patch.object(Graph, "execute", lambda *_: None):
                session = dmlc.Session(chain(length), machine.device())
                bound = [{"x": X}] if where == "host" else [{"x": session.upload(X)}, {"y": session.allocate("y")}]
                run = partial(session.run, *bound)
                # CPU time, best of several rounds.
                seconds = min(timeit.repeat(run, timer=time.process_time, number=CALLS, repeat=7)) / CALLS
                before = machine.calls
                run()
                calls = machine.calls - before
                created = sum(count for name, count in calls.items() if "Create" in name)
                print(f"{2 * length:>9}  {where:<7} {seconds * 1e6:>11.1f} {calls.total():>10} {created:>16}")


if __name__ == "__main__":
    main()
