"""Source and target pairs, and the lists of pairs in published comparisons."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from advskm_tf.utils.errors import UserError, require_choice

LEAVE_ONE_OUT = "leave_one_out"
# By the list's name, then by data set. ACON numbers WISDM's subjects differently, so that list is omitted.
PUBLISHED_PAIRS = {
    "codats": {
        "ucihar": "14:19,12:16,18:23,17:25,7:24,9:18,12:18,6:23,2:11,7:13",
        "uwave": "4:5,3:7,2:6,4:8,7:8,1:8,1:7,2:7,3:5,2:5",
        "ucihhar": "1:3,1:6,0:6,4:6,5:8,2:7,5:6,3:8,3:5,4:5",
        "wisdm_at": "26:44,4:13,45:46,5:43,9:23,0:16,38:46,24:33,20:38,11:20",
        "wisdm_ar": "3:11,21:31,25:29,2:25,0:8,2:32,4:15,1:7,7:30,1:11",
    },
    "acon": {
        "ucihar": "2:11,6:23,7:13,9:18,12:16,13:19,18:21,20:6,23:13,24:12",
        "ucihhar": "0:2,1:6,2:4,4:0,4:5,5:1,5:2,7:2,7:5,8:4",
    },
}
PUBLISHED_PAIRS["codats5"] = {
    name: ",".join(pairs.split(",")[:5]) for name, pairs in PUBLISHED_PAIRS["codats"].items()
}
# This project's comparison, for the data sets that `benchmarks.comparison` imports. No pair is in both lists.
PUBLISHED_PAIRS["comparison"] = {
    **{name: PUBLISHED_PAIRS["codats5"][name] for name in ("ucihar", "uwave")},
    **{f"{name}_windows": PUBLISHED_PAIRS["codats5"][name] for name in ("ucihhar", "wisdm_ar")},
    "cnc": "0:1,1:2,2:0,1:0",
    "mitbih": "0:1,2:3,4:5,5:0",
    **dict.fromkeys(("emg_uci", "ssvep", "wisdm_watch"), "0:1,2:3,4:5,6:7"),
    # Two with another load, and two with another sensor.
    "cwru": "0:1,3:2,0:2,3:1",
}
PUBLISHED_PAIRS["tuning"] = {
    "ucihar": "5:13,10:2",
    "ucihhar_windows": "2:3",
    "wisdm_ar_windows": "4:5",
    "mitbih": "1:2",
    **dict.fromkeys(("emg_uci", "ssvep", "wisdm_watch"), "8:9"),
}


@dataclass(frozen=True)
class Pair:
    """The source domains and the target domain of a run."""

    sources: tuple[str, ...]
    target: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `14:19`, or `2+3+4:11` for several sources."""
        sources, _, target = text.partition(":")
        pair = cls(tuple(source.strip() for source in sources.split("+")), target.strip())
        if not all((*pair.sources, pair.target)):
            raise UserError(f"invalid pair {text!r}; expected the form 14:19, or 2+3:11 for several sources")
        return pair

    def __str__(self) -> str:
        return f"{'+'.join(self.sources)}→{self.target}"


def parse_pairs(text: str, dataset: str, labeled_domains: Sequence[str] = ()) -> list[Pair]:
    """Parse comma-separated pairs and names of published lists, and remove duplicates.

    A list is that of `dataset`, unless it names another data set, as in `codats/ucihhar`.
    `LEAVE_ONE_OUT` makes each of `labeled_domains` the target of all the others.
    """
    pairs = []
    for item in map(str.strip, text.split(",")):
        if item != LEAVE_ONE_OUT:
            pairs += [Pair.parse(item)] if ":" in item else _get_published_pairs(item, dataset)
        elif len(labeled_domains) < 2:
            raise UserError(f"{LEAVE_ONE_OUT} needs two labelled domains, but {dataset} has fewer")
        else:
            pairs += [
                Pair(tuple(d for d in labeled_domains if d != target), target) for target in labeled_domains
            ]
    return list(dict.fromkeys(pairs))


def _get_published_pairs(item: str, dataset: str) -> list[Pair]:
    name, _, explicit_dataset = item.partition("/")
    dataset = explicit_dataset or dataset
    if name not in PUBLISHED_PAIRS:
        choices = ", ".join([*PUBLISHED_PAIRS, LEAVE_ONE_OUT])
        raise UserError(f"{item!r} is neither a pair, such as 14:19, nor one of {choices}")
    require_choice(f"data set for the pairs of {name}", dataset, PUBLISHED_PAIRS[name])
    return [Pair.parse(pair) for pair in PUBLISHED_PAIRS[name][dataset].split(",")]
