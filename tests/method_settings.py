"""The settings without which some methods cannot run."""

from advskm_tf import registry


def get_required_settings(method, target_proportions=""):
    spec = registry.METHODS[method]
    subsets = {"source_feature_subset": "0,1", "target_feature_subset": "1"} if spec.channel_matching else {}
    return subsets | ({"target_proportions": target_proportions} if spec.needs_class_prior else {})
