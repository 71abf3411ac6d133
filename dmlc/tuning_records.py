"""The tuning records that lie beside a model."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dmlc import options as parse
from dmlc.dml.program import OTHER_DEVICES
from dmlc.errors import Error
from dmlc.files import explained, write_files
from dmlc.options import Options

FORMAT_VERSION = 1
_MAX_BANDS = 64


@dataclass(frozen=True)
class Tuning:
    # A vendor, for its DirectML adapters, or one of the other devices.
    target: str
    precision: str
    layout: str
    bets: tuple[str, ...]
    bands: int
    # For the reader: what was timed, and the gain.
    measured: str = ""

    def __post_init__(self) -> None:
        parse.choice("target", self.target, [*parse.VENDOR_IDS, *OTHER_DEVICES])
        parse.parse_precision(self.precision)
        parse.parse_layout(self.layout)
        for bet in self.bets:
            parse.choice("bet", bet, parse.BETS)
        if not isinstance(self.bands, int) or not 1 <= self.bands <= _MAX_BANDS:
            raise Error(f"bands must be from 1 to {_MAX_BANDS}")

    def applied_to(self, options: Options) -> Options | None:
        """None where the options rule it out, or make these choices themselves."""
        chosen = options.layout or options.bets or options.bands > 1 or options.operators is not None
        if chosen or not options.optimize or options.vendor not in ("any", self.target):
            return None
        return replace(options, bets=frozenset(self.bets), bands=self.bands)


def records_path(model: Path) -> Path:
    return model.with_name(f"{model.name}.tuning")


def read_tunings(model: Path) -> list[Tuning]:
    path = records_path(model)
    if not path.is_file():
        return []
    hint = "delete the file, or run `dmlc bench --tune` again after that"
    try:
        with explained("read", path):
            content = json.loads(path.read_bytes())
        if content["dmlc-tuning"] != FORMAT_VERSION:
            raise Error(f"it has version {content['dmlc-tuning']}, and this dmlc reads version {FORMAT_VERSION}")
        return [Tuning(**record | {"bets": tuple(record["bets"])}) for record in content["records"]]
    except (Error, ValueError, LookupError, TypeError, RecursionError) as error:
        raise Error(f"{path} is not a usable tuning record: {error}", hint=hint) from error


def save_tuning(model: Path, tuning: Tuning) -> Path:
    """Replaces the record for the same target and precision, and keeps the others."""
    kept = [old for old in read_tunings(model) if (old.target, old.precision) != (tuning.target, tuning.precision)]
    content = {"dmlc-tuning": FORMAT_VERSION, "records": [asdict(record) for record in (*kept, tuning)]}
    write_files({records_path(model): json.dumps(content, indent=2) + "\n"})
    return records_path(model)
