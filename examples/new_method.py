"""A new method: information maximisation, for confident predictions that cover all classes."""

from pathlib import Path

from advskm_tf import AdvSKMClassifier, register_method
from advskm_tf.backend import tf
from advskm_tf.data import catalog
from advskm_tf.methods.base import LossDict, Method
from advskm_tf.methods.batch import Batch, Outputs
from advskm_tf.methods.tensor_ops import compute_entropies


class InfoMax(Method):
    def compute_adaptation_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        logits = outputs.target["logits"]
        mean_prediction = tf.reduce_mean(tf.nn.softmax(logits), 0)
        return {
            "entropy": tf.reduce_mean(compute_entropies(logits)),
            "diversity": tf.reduce_sum(mean_prediction * tf.math.log(mean_prediction + 1e-6)),
        }


register_method("infomax", InfoMax)

info = catalog.get_dataset_info("demo", Path("datasets"))
source, target = (catalog.load_domain(info, person, Path("datasets")) for person in ("1", "2"))
model = AdvSKMClassifier("infomax", alpha=1.0)
model.fit(source["train"].x, source["train"].y, X_target=target["train"].x)
print(f"infomax: {model.score(target['test'].x, target['test'].y):.1%}")
