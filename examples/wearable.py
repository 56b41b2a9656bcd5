"""A wearable: adapt an activity classifier to a new person, whose sensor sits at another angle.

Uses simulated people. With the argument `ucihar`, it downloads and uses UCI HAR instead.
"""

import sys
from pathlib import Path

from advskm_tf import AdvSKMClassifier
from advskm_tf.data import catalog

datadir = Path("datasets")
info = catalog.get_dataset_info(sys.argv[1] if len(sys.argv) > 1 else "demo", datadir)
source, target = (catalog.load_domain(info, person, datadir) for person in ("1", "2"))
X, y = source["train"].x, source["train"].y  # [window, time, channel], and a class for each window
X_test, y_test = target["test"].x, target["test"].y  # only for scoring

baseline = AdvSKMClassifier("none").fit(X, y)
print(f"A network without adaptation: {baseline.score(X_test, y_test):.1%}")

# `sensors` lists the channels of each 3-axis sensor, so that its orientation may change.
model = AdvSKMClassifier(sensors=info.sensors).fit(X, y, X_target=target["train"].x)
print(f"Adapted, without the new person's labels: {model.score(X_test, y_test):.1%}")
print(model.trust_)
