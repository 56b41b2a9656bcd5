"""Run names, which are CoDATS's: `<dataset>-<uid>-<method>`, and `-<attempt>` if there is one."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

from advskm_tf.config import Config
from advskm_tf.utils.files import require_plain_name

# File systems allow 255 bytes. The rest is for an attempt number.
_MAX_NAME_BYTES = 250


def resolve_config(config: Config) -> Config:
    """Fill in the uid, the attempt number and the seed, where they are unset."""
    config = replace(config, sources=",".join(config.source_names))
    if not config.uid:
        config = replace(config, uid=get_default_uid(config))
        if len(_get_base_name(config).encode()) > _MAX_NAME_BYTES:
            digest = hashlib.sha256(config.sources.encode()).hexdigest()[:12]
            sources = f"{len(config.source_names)}sources_{digest}"
            config = replace(config, uid=get_default_uid(replace(config, sources=sources)))
    if config.debug and config.debugnum < 0:
        pattern = re.compile(re.escape(_get_base_name(config)) + r"-([0-9]+)")
        matches = (pattern.fullmatch(path.name) for path in Path(config.logdir).glob("*"))
        config = replace(config, debugnum=max((int(match[1]) for match in matches if match), default=0) + 1)
    return config if config.seed >= 0 else replace(config, seed=max(config.debugnum, 0))


def get_default_uid(config: Config) -> str:
    """Return a uid that lists the domains: `14to19`, `3_22to29`, or `u14` without a target."""
    sources = "_".join(config.source_names)
    return f"{sources}to{config.target}" if config.target else f"u{sources}"


def get_run_name(config: Config) -> str:
    """Return the subdirectory of a resolved config's run, which is empty under `--nosubdir`."""
    if config.debugnum >= 0:
        return f"{_get_base_name(config)}-{config.debugnum}"
    return _get_base_name(config) if config.subdir else ""


def _get_base_name(config: Config) -> str:
    name = f"{config.dataset}-{config.uid}-{config.method}"
    require_plain_name("run", name)
    return name
