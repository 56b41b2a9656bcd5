"""CoDATS's name for `advskm eval`."""

import sys

from advskm_tf.cli.main import main

if __name__ == "__main__":
    sys.argv.insert(1, "eval")
    main()
