"""What a compilation is asked for: the options shared by the API and the command line."""

import re
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from dmlc.errors import Error, did_you_mean
from dmlc.pixels import Image, Pixels

VENDOR_IDS = {"nvidia": 0x10DE, "amd": 0x1002, "intel": 0x8086, "qualcomm": 0x4D4F4351}
FEATURE_LEVELS = ("2.1", "3.0", "3.1", "4.0", "4.1", "5.0", "5.1", "5.2", "6.0", "6.1", "6.2", "6.3", "6.4")
DEFAULT_FEATURE_LEVEL = "5.0"
BETS = ("thin_outputs", "thin_inputs")
# In `Options.images` and `Options.pixels`, stands for each input and output that is an image.
EVERY_IMAGE = "*"

_PRECISIONS = dict.fromkeys(["fp32", "float32", "float"], "fp32") | dict.fromkeys(["fp16", "float16", "half"], "fp16")
_BYTE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


@dataclass(frozen=True)
class Options:
    """Validated options. None leaves a choice to the model, and then to dmlc."""

    vendor: str = "any"
    layout: str | None = None
    precision: str | None = None
    ownership: str | None = None
    # Patterns of weight names, each with the owner of those weights.
    weight_ownership: Mapping[str, str] = field(default_factory=dict)
    feature_level: str | None = None
    memory_budget: int | None = None
    optimize: bool = True
    # Bets on the hardware, which tuning places: which of BETS to take, and how many bands to run at least.
    bets: frozenset[str] = frozenset()
    bands: int = 1
    # The DirectML operators that the consumer can express; None for all of them.
    operators: frozenset[str] | None = None
    # By port: marks that replace the model's own, and the frames that the graph takes or gives.
    images: Mapping[str, Image] = field(default_factory=dict)
    pixels: Mapping[str, Pixels] = field(default_factory=dict)


def choice(what: str, value: object, choices: Collection[str]) -> str:
    text = str(value).lower()
    if text not in choices:
        raise Error(f"unknown {what} {value!r}", hint=did_you_mean(text, choices))
    return text


def expect_settings(given: Collection[str], *takers: Callable[..., Any]) -> None:
    """Refuse a keyword that none of `takers` names. Python's own refusal would name a function deep inside."""
    signatures = [signature(taker, annotation_format=Format.FORWARDREF) for taker in takers] if given else []
    parameters = [parameter for found in signatures for parameter in found.parameters.values()]
    known = [parameter.name for parameter in parameters if parameter.default is not parameter.empty]
    for name in given:
        if name not in known:
            raise Error(f"unknown setting {name!r}", hint=did_you_mean(name, known))


def parse_vendor(vendor: str | int) -> str:
    """A vendor's name from its name or PCI id. An id that dmlc does not know is "other"."""
    if isinstance(vendor, str) and re.fullmatch(r"0[xX][0-9a-fA-F]{1,8}|[1-9][0-9]{0,9}", vendor):
        vendor = int(vendor, 0)
    if isinstance(vendor, int):
        return next((name for name, pci_id in VENDOR_IDS.items() if pci_id == vendor), "other")
    return choice("vendor", vendor, ["any", *VENDOR_IDS, "other"])


def parse_layout(layout: str) -> str:
    return choice("layout", layout, ["nchw", "nhwc"])


def parse_precision(precision: str) -> str:
    return _PRECISIONS[choice("precision", precision, _PRECISIONS)]


def parse_ownership(ownership: str) -> str:
    return choice("ownership", ownership, ["dml", "app"])


def parse_feature_level(level: str | float) -> str:
    text = str(level).replace("_", ".")
    return choice("feature level", text if "." in text else f"{text}.0", FEATURE_LEVELS)


def parse_by_port(given: Any, kind: type[Image | Pixels]) -> dict[str, Any]:
    """From a `kind` or its text, for every image, or from a mapping of port names to those."""
    choices = given if isinstance(given, Mapping) else {EVERY_IMAGE: given} if given else {}
    return {name: x if isinstance(x, kind) else kind.parse(str(x)) for name, x in choices.items()}


def parse_bytes(amount: str | int) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmg]i?|)b?", str(amount).strip().lower())
    if not match:
        raise Error(f"{amount!r} is not an amount of memory", hint="write it like 64MiB or 1.5GB")
    return int(float(match[1]) * _BYTE_UNITS[match[2]])
