"""The pool of threads, and its hold on the BLAS library's own."""

import os
import subprocess
import sys

# In a process of its own, since the test runner may have started BLAS on one thread.
TURNS = """
from concurrent.futures import ThreadPoolExecutor
from dmlc.runtime.cpu.workers import WORKERS

def report():
    print(WORKERS.blas.info()[0]["num_threads"])

report()
with ThreadPoolExecutor(1) as other_thread:
    with WORKERS.pooled():
        report()
    report()
    later = WORKERS.pooled()
    other_thread.submit(later.__enter__).result()
    report()
    with WORKERS.pooled():
        other_thread.submit(later.__exit__, None, None, None).result()
        report()
    report()
"""


def test_blas_is_on_one_thread_for_as_long_as_any_thread_uses_the_pool():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", TURNS], env=environment, capture_output=True, text=True, check=True)
    usual, *counts = done.stdout.split()
    assert counts == ["1", usual, "1", "1", usual]
