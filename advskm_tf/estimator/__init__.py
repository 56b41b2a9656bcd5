"""The scikit-learn interface."""

from advskm_tf.estimator.classifier import AdvSKMClassifier
from advskm_tf.estimator.cross_validation import score_held_out_domains

# Pickles refer to the class by this name, whichever module defines it.
AdvSKMClassifier.__module__ = __name__

__all__ = ["AdvSKMClassifier", "score_held_out_domains"]
