"""The options of an export, which are validated without loading TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from advskm_tf.utils.errors import UserError

# The suffixes that each format's file may have. The first is the default.
SUFFIXES = {
    "keras": (".keras",),
    "savedmodel": (".savedmodel",),
    "tflite": (".tflite",),
    "onnx": (".onnx",),
    "c": (".h", ".c", ".cc", ".cpp"),
}


@dataclass(frozen=True)
class ExportOptions:
    """The flags of `advskm export`.

    Attributes
    ----------
    output : Path
        A file, or for a SavedModel a directory, in which other files are kept.
    paths : sequence of Path
        Recordings of the target, instead of the run's data set in `datadir`.
    overrides : mapping
        Fields of `ImportOptions` for those recordings.
    """

    format: str
    output: Path
    selection: str = "last"
    quantize: str | None = None
    distill: bool = False
    datadir: Path | None = None
    paths: Sequence[Path] = ()
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.format != "savedmodel" and self.output.suffix not in (suffixes := SUFFIXES[self.format]):
            raise UserError(
                f"the name of a {self.format} file must end in {' or '.join(suffixes)}, unlike {self.output}"
            )
        if self.quantize and self.format not in ("tflite", "c"):
            raise UserError(f"--quantize needs --format=tflite or --format=c, not {self.format}")
        if self.distill and not self.is_quantized:
            raise UserError("--distill needs --quantize=int8 or --format=c")

    @property
    def is_quantized(self) -> bool:
        return bool(self.quantize) or self.format == "c"

    def resolve_output(self) -> Path:
        """Return `output` as a path whose last part is a name."""
        return self.output.resolve() if self.output.name in ("", "..") else self.output

    def require_replaceable_output(self) -> None:
        """Raise `UserError` if a SavedModel would be mixed into a directory of something else."""
        output = self.output
        is_used = self.format == "savedmodel" and output.exists() and any(output.iterdir())
        if is_used and not (output / "saved_model.pb").exists():
            raise UserError(f"{output} holds something other than a SavedModel; choose another --output")
