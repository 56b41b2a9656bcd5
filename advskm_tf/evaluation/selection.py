"""The rules that select which checkpoint of a run is used."""

LAST = "last"
# The other rules, and the side whose held-out accuracy each maximises.
SIDE_BY_SELECTION = {"best_source": "source", "best_target": "target"}
SELECTIONS = (LAST, *SIDE_BY_SELECTION)


def get_accuracy_tag(side: str) -> str:
    """Return the tag of a side's held-out accuracy."""
    return f"accuracy_task/{side}/validation"


def uses_target_labels(selection: str) -> bool:
    """Return whether the rule reads the target's labels."""
    return SIDE_BY_SELECTION.get(selection) == "target"


def is_new_best(accuracy: float, best_accuracy: float | None) -> bool:
    """Return whether a checkpoint replaces the best one so far.

    A tie goes to the later one, because source accuracy saturates long before adaptation ends.
    """
    return best_accuracy is None or accuracy >= best_accuracy
