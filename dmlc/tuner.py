"""Tunes a model for a device: tries one change at a time, and keeps each that is faster and gives the same outputs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dmlc.compiler import compilation, compile
from dmlc.dml.program import OTHER_DEVICES, Variant
from dmlc.errors import Error
from dmlc.options import BETS, VENDOR_IDS
from dmlc.runtime import timing
from dmlc.runtime.device import Device
from dmlc.runtime.session import Session
from dmlc.samples import read_sample
from dmlc.tuning_records import Tuning, read_tunings, save_tuning

_BAND_COUNTS = (2, 4, 8, 16)
# A smaller gain may be noise, and is not worth a bet.
_CLEAR_GAIN = 0.97
# Of the output's largest value: what rounding may change between equivalent forms.
_AGREEMENT = {"fp32": 1e-3, "fp16": 3e-2}


def tune_model(
    model: Path, device: Device, settings: Mapping[str, Any], seconds: float, report: Callable[[str], None]
) -> Path:
    """Saves the fastest form for this device beside the model, and gives that file's path."""
    target = device.name if device.name in OTHER_DEVICES else device.capabilities.vendor
    if target not in (*VENDOR_IDS, *OTHER_DEVICES):
        raise Error(f"{device.description} is from no vendor that a Program can tell apart, so it cannot be tuned")
    read_tunings(model)  # A damaged file should fail now, not after all the timing.
    base = compilation(model, **settings, tuned=False)
    sample, default = read_sample(base.model, {}), base.program.select(device.capabilities)
    tried: list[Variant] = []
    reference: dict[str, np.ndarray] = {}

    def time_of(form: Tuning) -> float:
        program = compile(model, **{**settings, "layout": form.layout, "bets": form.bets, "bands": form.bands})
        variant = program.select(device.capabilities)
        if any(variant.partitions == other.partitions for other in tried):
            return np.inf
        tried.append(variant)
        with Session(program, device) as session:
            inputs = {name: sample.inputs[name] for name in session.inputs}
            outputs = session.run(inputs)
            if not _agree(outputs, reference or outputs, _AGREEMENT[form.precision]):
                report(f"{_describe(form):<44}gives other outputs, so it is left out")
                return np.inf
            reference.update({} if reference else outputs)
            time = timing.measure(timing.on_device(session, inputs, sample.dims), seconds).median
        report(f"{_describe(form):<44}{time * 1000:>10.3f} ms")
        return time

    best = Tuning(target, default.precision, default.layout, (), 1)
    least = untuned = time_of(best)
    changes: list[dict[str, Any]] = [{"layout": "nchw" if best.layout == "nhwc" else "nhwc"}]
    changes += [{"bets": (bet,)} for bet in BETS] + [{"bets": BETS}] + [{"bands": count} for count in _BAND_COUNTS]
    for change in changes:
        if (time := time_of(form := replace(best, **change))) < least * _CLEAR_GAIN:
            best, least = form, time
    report(f"best: {_describe(best)}, {untuned / least:.2f}x as fast as untuned")
    measured = f"{device.description}: {untuned * 1000:.3f} ms untuned, {least * 1000:.3f} ms tuned"
    return save_tuning(model, replace(best, measured=measured))


def _describe(form: Tuning) -> str:
    return ", ".join([form.layout, *form.bets, *([f"{form.bands} bands"] if form.bands > 1 else [])])


def _agree(outputs: Mapping[str, np.ndarray], reference: Mapping[str, np.ndarray], share: float) -> bool:
    return all(
        np.allclose(outputs[name], wanted, rtol=0, atol=share * float(np.abs(wanted.astype(float)).max(initial=0)))
        for name, wanted in reference.items()
    )
