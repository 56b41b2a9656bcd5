"""Finds the command, parses its flags, and prints a `UserError` as one line on stderr."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from absl import flags

from advskm_tf import __version__
from advskm_tf.utils.errors import UserError, require_choice
from advskm_tf.utils.log_config import configure_logging
from advskm_tf.utils.process import claim_process

# A command is a module with a docstring, `define_flags(flag_values)` and
# `run_command(flag_values, arguments)`. Slow imports are inside the latter, so that help and errors are fast.
COMMANDS = {
    "demo": ("demo", "see adaptation work, on simulated data"),
    "train": ("train", "train one model"),
    "eval": ("evaluate", "score finished runs"),
    "prepare": ("prepare", "build the records of the built-in data sets"),
    "import": ("import_data", "turn your own recordings into a data set"),
    "predict": ("predict", "classify the windows of a recording"),
    "adapt": ("adapt", "adapt a run to a new recording, without its sources"),
    "suggest": ("suggest", "list the windows that are most worth labelling"),
    "export": ("export", "write a run's classifier for use without this package"),
    "sweep": ("sweep", "train many pairs, methods, settings and seeds"),
    "report": ("report", "make tables and figures from a sweep"),
}
HELP_FLAGS = {"-h", "-help", "--help", "--helpshort", "--helpfull"}
# 128 + SIGPIPE, a signal that Windows does not define.
_BROKEN_PIPE_STATUS = 141


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command in `argv`, which defaults to the program's arguments."""
    if argv is None:
        _use_utf8()
    configure_logging()
    claim_process()
    try:
        _dispatch_command(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. A normal exit would fail to flush stdout.
        os._exit(_BROKEN_PIPE_STATUS)
    except (UserError, flags.Error, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _use_utf8() -> None:
    """Make non-ASCII names work under any locale. Only a restart can change the encoding of paths."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)


def _dispatch_command(argv: list[str]) -> None:
    if not argv or argv[0] in HELP_FLAGS:
        lines = [f"  {name:<9}{summary}" for name, (_, summary) in COMMANDS.items()]
        print("usage: advskm COMMAND [--help] [flags]\n", *lines, sep="\n")
        return
    if argv[0] == "--version":
        print(__version__)
        return
    require_choice("command", argv[0], COMMANDS)
    command = importlib.import_module(f"advskm_tf.cli.{COMMANDS[argv[0]][0]}")
    flag_values = flags.FlagValues()
    command.define_flags(flag_values)
    if HELP_FLAGS & set(argv):
        print(command.__doc__, flag_values.get_help(include_special_flags=False), sep="\n")
        return
    command.run_command(flag_values, flag_values(argv)[1:])
