"""The exception that the command line prints as one line, without a traceback."""

from collections.abc import Collection


class UserError(ValueError):
    """An error in the user's input or environment. The message names the cause."""


def require_choice(kind: str, value: object, choices: Collection[object]) -> None:
    """Raise `UserError`, listing `choices`, unless `value` is one of them."""
    if value not in choices:
        raise UserError(f"unknown {kind} {value!r}; choose from {', '.join(map(str, choices))}")
