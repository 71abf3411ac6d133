"""The variants that a model is tested in, from as few compilations as possible."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmlc.compiler import Compilation, compilation, compile_model
from dmlc.dml.program import Capabilities, Program, Variant
from dmlc.frontend.model import Sample
from dmlc.golden.cases import PRECISIONS
from dmlc.options import VENDOR_IDS, parse_ownership, parse_precision, parse_vendor
from dmlc.passes.pipeline import Stage
from dmlc.runtime.device import Device
from dmlc.runtime.session import Session


class Target(NamedTuple):
    # Every vendor, precision and ownership that leads to the variant.
    label: str
    precision: str
    variant: Variant
    compiled: Compilation

    @property
    def stages(self) -> list[Stage]:
        return next(x for own, x in zip(self.compiled.program.variants, self.compiled.stages) if own is self.variant)

    def run(self, device: Device, sample: Sample, **changes: Any) -> dict[str, np.ndarray]:
        """State is a plain input and output here, so that a case can set the one and check the other."""
        fields: dict[str, Any] = {"variants": (self.variant,), "state": (), "recompile": None} | changes
        with Session(replace(self.compiled.program, **fields), device) as session:
            return session.run(sample.inputs, dims=sample.dims)


class Matrix:
    """Vendors by precisions by ownerships. One that is among the `settings` is the only one of its kind."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        vendor, precision, ownership = map(settings.get, ("vendor", "precision", "ownership"))
        self.vendors = list(VENDOR_IDS) if vendor in (None, "any") else [parse_vendor(vendor)]
        self.precisions = [parse_precision(precision)] if precision else PRECISIONS
        self.ownerships = [parse_ownership(ownership)] if isinstance(ownership, str) else ["dml", "app"]
        patterns = ownership if isinstance(ownership, Mapping) else {}
        # One compilation for any vendor in fp16 holds the variant of each vendor in both precisions.
        widest = {"precision": self.precisions[-1], "ownership": {**patterns, "default": self.ownerships[0]}}
        self._path, self._settings = path, {**settings, **widest}
        self.shipped = compilation(path, **self._settings)
        self._compiled: list[tuple[Mapping[str, Any], Compilation]] = [({}, self.shipped)]
        self._by_owner: dict[tuple[Program, str], Compilation] = {}

    def valid_at(self, dims: Mapping[str, int], device: Device | None = None) -> Compilation:
        """The Program that ships if it serves, or else the one that a session would compile in its place."""
        needs = dict(device.compile_settings) if device else {}
        for made_for, compiled in self._compiled:
            if made_for == needs and not compiled.program.broken_guard(dims):
                return compiled
        settings: dict[str, Any] = {**self._settings, **needs, "defaults": dims}
        self._compiled.append((needs, compilation(self._path, **settings)))
        return self._compiled[-1][1]

    def targets(self, dims: Mapping[str, int], precisions: Collection[str], device: Device) -> list[Target]:
        """Each distinct variant that the device can run, once."""
        first, able = self.valid_at(dims, device), device.capabilities
        wanted = [name for name in self.precisions if name in precisions and (able.fp16 or name != "fp16")]
        groups: list[tuple[Compilation, Variant, list[tuple[str, str, str]]]] = []
        for precision, vendor, ownership in product(wanted, self.vendors, self.ownerships):
            compiled = self._owned_by(first, ownership)
            variant = compiled.program.select(Capabilities(vendor, precision == "fp16", able.feature_level))
            group = next((group for _, known, group in groups if _same_work(known, variant)), None)
            if group is None:
                groups.append((compiled, variant, group := []))
            group.append((vendor, precision, ownership))
        return [
            Target(" ".join(",".join(dict.fromkeys(column)) for column in zip(*group)), group[0][1], variant, compiled)
            for compiled, variant, group in groups
        ]

    def _owned_by(self, first: Compilation, ownership: str) -> Compilation:
        if ownership == self.ownerships[0] or not first.program.variants[0].weight_bytes:
            return first
        if (key := (first.program, ownership)) not in self._by_owner:
            options = replace(first.options, ownership=ownership)
            self._by_owner[key] = compile_model(first.model, options, first.program.guards)
        return self._by_owner[key]


def _same_work(left: Variant, right: Variant) -> bool:
    return left is right or (left.buffers == right.buffers and left.partitions == right.partitions)
