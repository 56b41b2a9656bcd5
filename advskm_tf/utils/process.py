"""Process-wide settings, which only a command or its workers may change."""

import atexit
import gc

# In a dedicated process, unused GPUs may be hidden. In any other, they belong to the caller.
is_dedicated = False


def claim_process() -> None:
    """Declare that this process runs nothing but this package, and tune its garbage collector.

    With the default threshold, a third of the time to build and trace a model goes to collections, and
    one more second at exit.
    """
    global is_dedicated
    is_dedicated = True
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
