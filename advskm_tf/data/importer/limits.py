"""Size limits, which reject the user's files before they can exhaust the machine's resources."""

from advskm_tf.utils.errors import UserError

LIMITS = {
    "bytes of input": 16 * 10**9,
    "characters in a line": 10**6,
    "columns": 2_000,
    "samples in a window": 100_000,
    "domains": 10_000,
    "sessions": 10**6,
    "classes": 1_000,
    # Training holds every window of its domains in memory, at four bytes per value.
    "values": 2 * 10**9,
}


def require_within_limit(quantity: str, count: int, origin: object) -> None:
    """Raise `UserError`, naming `origin`, if `count` exceeds `LIMITS[quantity]`."""
    if count > LIMITS[quantity]:
        raise UserError(f"{origin}: exceeds the limit of {LIMITS[quantity]:,} {quantity}")
