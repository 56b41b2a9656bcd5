"""An int8 model as C source, for firmware."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_BYTES_PER_LINE = 20


def write_c_source(content: bytes, metadata: Mapping[str, Any], path: Path) -> None:
    """Write the header `path` with the model in it, or the source file `path` and its header beside it."""
    prefix = re.sub(r"^(?![a-z])", "model_", re.sub(r"[^a-z0-9]+", "_", path.stem.lower()))
    macros = {
        "WINDOW_LENGTH": metadata["window"],
        "CHANNEL_COUNT": len(metadata["channel_names"]),
        "CLASS_COUNT": len(metadata["class_names"]),
        "SAMPLE_RATE_HZ": float(metadata["sample_rate"] or 0),
        "OP_COUNT": len(metadata["ops"]),
        "MODEL_SIZE": len(content),
        **({"ARENA_SIZE": metadata["arena_bytes"]} if metadata["arena_bytes"] else {}),
    }
    rows = (content[start : start + _BYTES_PER_LINE] for start in range(0, len(content), _BYTES_PER_LINE))
    values = "\n".join("  " + "".join(f"{byte}," for byte in row) for row in rows)
    declaration = f"const unsigned char {prefix}_model[{prefix.upper()}_MODEL_SIZE]"
    # The interpreter reads the weights in place, and needs them aligned.
    definition = f"{declaration} = {{\n{values}\n}};"
    offsets = ", ".join(map(str, metadata["channel_offsets"]))
    header_path = path.with_suffix(".h")
    lines = [
        "/* Input: float [1][WINDOW_LENGTH][CHANNEL_COUNT], minus channel_offsets.",
        "   Output: float [1][CLASS_COUNT]. SAMPLE_RATE_HZ is 0 if it is unknown. */",
        f"#ifndef {prefix.upper()}_H\n#define {prefix.upper()}_H\n",
        "#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n",
        *(f"#define {prefix.upper()}_{name} {value}" for name, value in macros.items()),
        "",
        *(
            f"static const char *const {prefix}_{name}[] = {{{_format_strings(metadata[name])}}};"
            for name in ("class_names", "channel_names", "ops")
        ),
        f"static const double {prefix}_channel_offsets[] = {{{offsets}}};",
        f"alignas(16) static {definition}" if path == header_path else _declare_extern(declaration),
        "\n#endif\n",
    ]
    header_path.write_text("\n".join(lines), "ascii")
    if path != header_path:
        path.write_text(f'#include "{header_path.name}"\n\nalignas(16) {definition}\n', "utf-8")


def _declare_extern(declaration: str) -> str:
    return f'#ifdef __cplusplus\nextern "C"\n#else\nextern\n#endif\n{declaration};'


def _format_strings(texts: Sequence[str]) -> str:
    """Return UTF-8 string literals, in which every character that could have a meaning is escaped."""

    def escape_text(text: str) -> str:
        return re.sub(rb"[^\w .+-]", lambda match: b"\\%03o" % ord(match[0]), text.encode()).decode()

    return ", ".join(f'"{escape_text(text)}"' for text in texts)
