"""The variables of advskm_plus in format 1, when it was a network. It predicts, and cannot be trained."""

from advskm_tf.backend import keras
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec
from advskm_tf.data.types import TARGET_DOMAIN_LABEL
from advskm_tf.methods.matching import KernelMatching
from advskm_tf.networks.factory import LayerFactory
from advskm_tf.networks.kernels import build_hybrid_spectral_kernel
from advskm_tf.runs.migrations import plus_views as views

_VIEW_BUILDERS = {"waveform": views.build_waveform_view, "statistics": views.build_statistics_view}


class Format1Plus(KernelMatching):
    """Has the variables of a format-1 checkpoint, in their order."""

    def __init__(self, config: Config, input_spec: InputSpec, factory: LayerFactory) -> None:
        super().__init__(config, input_spec, factory, build_hybrid_spectral_kernel)
        table, vector = (1024, input_spec.class_count), (input_spec.class_count,)
        for index, shape in enumerate((table, vector, vector, table, (), ())):
            self.add_state(f"training_state_{index}", shape)

    def build_network(self, factory: LayerFactory) -> keras.Model:
        spec = self.input_spec
        self.extractor = views.FeatureExtractor(
            *spec.window_shape, spec.domain_count, factory.create_scope("extractor")
        )
        extracted = self.extractor.feature_model.output
        inputs = {name: keras.Input(extracted[name].shape[1:], name=name) for name in _VIEW_BUILDERS}
        features = {name: _VIEW_BUILDERS[name](x, factory.create_scope(name)) for name, x in inputs.items()}
        view_logits = [
            factory.add_dense(x, f"{name}/logits", spec.class_count) for name, x in features.items()
        ]
        stacked = keras.ops.stack(view_logits, 1)
        outputs = {
            "features": keras.ops.concatenate(list(features.values()), 1),
            "view_logits": stacked,
            "logits": keras.ops.mean(stacked, 1),
        }
        self.classifier = keras.Model(inputs, outputs)
        windows = keras.Input(spec.window_shape, name="windows")
        domain_labels = keras.ops.zeros_like(windows[:, 0, 0], "int32") + TARGET_DOMAIN_LABEL
        unpadded = self.extractor.unpadding_model([windows, domain_labels])
        return keras.Model(windows, self.classifier(self.extractor.feature_model([unpadded, domain_labels])))
