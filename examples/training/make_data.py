"""Writes the data for graphs/digits.yaml or graphs/time_series.yaml.

python examples/training/make_data.py digits digits.npz
"""

import argparse

import numpy as np


def digits() -> dict[str, np.ndarray]:
    """The copy of the UCI handwritten digits that comes with scikit-learn."""
    from sklearn.datasets import load_digits

    data = load_digits()
    return {"pixels": (data.images[:, None] / 16).astype(np.float32), "digit": data.target}


def time_series(count: int = 2000, length: int = 64) -> dict[str, np.ndarray]:
    """Noisy waves whose pitch falls, holds or rises. No single moment tells them apart."""
    random = np.random.default_rng(0)
    kind = random.integers(3, size=count)
    sweep = (kind[:, None, None] - 1) * np.linspace(-0.3, 0.3, length)
    pitch = random.uniform(0.6, 1.2, (count, 1, 1)) + sweep
    waves = np.sin(pitch.cumsum(-1) + random.uniform(0, 2 * np.pi, (count, 4, 1)))
    return {"signal": (waves + random.normal(0, 0.2, waves.shape)).astype(np.float32), "kind": kind}


if __name__ == "__main__":
    makers = {"digits": digits, "time_series": time_series}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=makers)
    parser.add_argument("output")
    arguments = parser.parse_args()
    np.savez(arguments.output, allow_pickle=False, **makers[arguments.name]())
