"""Logging configuration for commands and their worker processes."""

import logging


def configure_logging(level: str = "INFO") -> None:
    """Send the package's log messages to stderr, which leaves stdout for results."""
    logger = logging.getLogger("advskm_tf")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(level)
    logger.propagate = False
