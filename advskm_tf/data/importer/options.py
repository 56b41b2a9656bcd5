"""The options that control how the user's files are parsed and windowed."""

import codecs
import math
from dataclasses import dataclass

from advskm_tf.data.importer.limits import require_within_limit
from advskm_tf.data.types import DatasetInfo
from advskm_tf.utils.errors import UserError, require_choice

SECONDS_PER_UNIT = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
# The options that a data set stores, and that `predict` applies to new recordings.
READING_OPTIONS = (
    *("stride", "domain_column", "session_column", "sensor_column", "time_column", "time_format"),
    *("time_unit", "max_gap", "path_pattern", "columns", "rename", "channels_first", "drop_sentinels"),
    *("decimal", "encoding"),
)


@dataclass(frozen=True)
class ImportOptions:
    """The flags of `advskm import`, under the same names. None means that the flag was not given."""

    window: int | None = None
    stride: int | None = None
    domain_column: str | None = None
    label_column: str | None = None
    session_column: str | None = None
    sensor_column: str | None = None
    # "" disables the time column; None detects one by its name, such as "time" or "timestamp".
    time_column: str | None = None
    time_format: str | None = None
    time_unit: str | None = None
    max_gap: float | None = None
    sample_rate: float | None = None
    path_pattern: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    rename: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    sensors: tuple[str, ...] = ()
    channels_first: bool | None = None
    labels: str | None = None
    missing_labels: tuple[str, ...] = ()
    drop_unlabelled: bool = False
    drop_sentinels: bool = True
    decimal: str | None = None
    encoding: str = "utf-8"
    # The last two fields are not flags; `inherit_options` sets them. The first is the run's data set.
    trained_on: DatasetInfo | None = None
    # The fields above that are copied from the run's import, and are ignored where they do not apply.
    inherited_fields: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for name in ("window", "stride", "max_gap", "sample_rate"):
            value = getattr(self, name)
            if value is not None and (not value > 0 or (name, value) == ("sample_rate", math.inf)):
                raise UserError(f"--{name} must be positive, not {value}")
        require_within_limit("samples in a window", self.window or 0, "--window")
        require_within_limit("values", self.stride or 0, "--stride")
        if self.decimal is not None:
            require_choice("decimal mark", self.decimal, ("point", "comma"))
        if self.time_unit is not None:
            require_choice("time unit", self.time_unit, SECONDS_PER_UNIT)
        for rule in self.rename:
            if not all(rule.rpartition("=")):
                raise UserError(f"--rename takes OLD=NEW, not {rule!r}")
        try:
            codecs.getincrementaldecoder(self.encoding)
            "".encode(self.encoding)
        except LookupError as error:
            raise UserError(f"unknown --encoding {self.encoding!r}") from error

    def is_explicit(self, name: str) -> bool:
        """Return whether the option `name` is set, and not merely inherited."""
        return bool(getattr(self, name)) and name not in self.inherited_fields
