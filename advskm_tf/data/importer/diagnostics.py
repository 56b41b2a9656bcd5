"""What an import excluded or decided, for its summary."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Diagnostics:
    """Collected by every stage of an import."""

    # The number of dropped rows or windows, by reason.
    drop_counts: Counter[str] = field(default_factory=Counter)
    # The reason, by column name.
    excluded_columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def format_drops(self) -> list[str]:
        """Return each nonzero count with its reason."""
        return [f"{count:,} {reason}" for reason, count in (+self.drop_counts).items()]
