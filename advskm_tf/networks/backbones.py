"""Backbones, which map windows [window, time, channel] to features [window, feature].

The architectures are those of CoDATS (Wilson, Doppa and Cook, KDD 2020), of the AdvSKM authors' code, and
of AdaTime (Ragab et al., ACM TKDD 2023).
"""

from dataclasses import dataclass, field

from advskm_tf.backend import keras
from advskm_tf.networks.factory import LayerFactory, Tensor


@dataclass(frozen=True)
class BackboneOutput:
    """The symbolic outputs of a backbone."""

    features: Tensor
    # The input of the linear classifier, if the model has layers between the features and it.
    classifier_input: Tensor | None = None
    # Further outputs by name, with one row per window.
    extras: dict[str, Tensor] = field(default_factory=dict)


def build_fcn(x: Tensor, factory: LayerFactory) -> BackboneOutput:
    """Build the paper's fully convolutional network: three convolution blocks and global pooling."""
    for index, (filters, width) in enumerate(((128, 8), (256, 5), (128, 3))):
        x = factory.add_conv_block(x, f"block_{index}", filters, width)
    return BackboneOutput(factory.add_global_pooling(x))


def build_fcn_small(x: Tensor, factory: LayerFactory) -> BackboneOutput:
    """Build a strided FCN, whose low momentum lets the normalisation statistics follow a short run."""
    for index, (filters, width, stride) in enumerate(((64, 8, 4), (128, 5, 2), (128, 3, 2))):
        x = factory.add_conv_block(x, f"block_{index}", filters, width, stride, momentum=0.9)
    return BackboneOutput(factory.add_global_pooling(x))


def build_cnn(x: Tensor, factory: LayerFactory, block_count: int = 3) -> BackboneOutput:
    """Build AdaTime's network: blocks that each halve the length, with dropout after the first."""
    for index, (filters, width) in enumerate(((64, 5), (128, 8), (128, 8))[:block_count]):
        x = factory.add_conv_block(x, f"block_{index}", filters, width, momentum=0.9)
        x = factory.add_max_pooling(x, width=2, stride=2)
        x = x if index else factory.add_dropout(x, "dropout", 0.5, autocast=False)
    return BackboneOutput(factory.add_global_pooling(x))


def build_cnn_shallow(x: Tensor, factory: LayerFactory) -> BackboneOutput:
    """Build RAINCOAT's temporal encoder, which has two of those blocks."""
    return build_cnn(x, factory, block_count=2)


def build_lstmfcn(x: Tensor, factory: LayerFactory) -> BackboneOutput:
    """Build an LSTM and an FCN, with their features concatenated."""
    recurrent = factory.add_dropout(factory.add_lstm(x, "lstm", 64), "dropout", 0.8)
    return BackboneOutput(keras.layers.Concatenate()([recurrent, build_fcn(x, factory).features]))


def build_resnet(x: Tensor, factory: LayerFactory) -> BackboneOutput:
    """Build three residual blocks of three convolution blocks each."""
    for block_index, (filters, has_projection) in enumerate(((64, True), (128, True), (128, False))):
        scope = factory.create_scope(f"residual_{block_index}")
        shortcut = scope.add_conv(x, "shortcut/conv", filters, 1) if has_projection else x
        for index, width in enumerate((8, 5, 3)):
            x = scope.add_conv_block(x, f"block_{index}", filters, width)
        x = _add_shortcut(x, shortcut, scope)
    return BackboneOutput(factory.add_global_pooling(x))


def build_inceptiontime(x: Tensor, factory: LayerFactory) -> BackboneOutput:
    """Build two residual blocks of three inception modules each."""
    for block_index in range(2):
        scope = factory.create_scope(f"residual_{block_index}")
        shortcut = scope.add_conv(x, "shortcut/conv", 128, 1)
        for index in range(3):
            x = _add_inception_module(x, scope.create_scope(f"inception_{index}"))
        x = _add_shortcut(x, shortcut, scope)
    return BackboneOutput(factory.add_global_pooling(x))


def build_mlp(x: Tensor, factory: LayerFactory) -> BackboneOutput:
    """Build a multilayer perceptron on the flattened window."""
    x = factory.add_dropout(keras.layers.Flatten()(x), "input_dropout", 0.1)
    for index in range(2):
        x = factory.add_dropout(factory.add_dense(x, f"dense_{index}", 500, "relu"), f"dropout_{index}", 0.2)
    hidden = factory.add_dropout(factory.add_dense(x, "dense_2", 500, "relu"), "dropout_2", 0.3)
    return BackboneOutput(x, classifier_input=hidden)


def _add_shortcut(x: Tensor, shortcut: Tensor, factory: LayerFactory) -> Tensor:
    shortcut = factory.add_batch_norm(shortcut, "shortcut/batch_norm")
    return factory.add_relu(keras.layers.Add(autocast=False)([x, shortcut]))


def _add_inception_module(x: Tensor, factory: LayerFactory) -> Tensor:
    bottleneck = factory.add_conv(x, "bottleneck", 32, 1)
    branches = [factory.add_conv(bottleneck, f"conv_{width}", 32, width) for width in (10, 20, 40)]
    branches.append(factory.add_conv(factory.add_max_pooling(x, 3), "pooled_conv", 32, 1))
    x = keras.layers.Concatenate(autocast=False)(branches)
    return factory.add_relu(factory.add_batch_norm(x, "batch_norm"))
