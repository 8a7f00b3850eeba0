"""Small Keras models of the blocks that real TensorFlow files hold. Each takes the Keras (2 or 3) to build with."""

import numpy as np
import tensorflow as tf


def trained_like(model):
    """Fresh biases and norms are 0 and 1, which would hide a conversion that dropped them."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        shape, name = tuple(weight.shape), weight.name
        if "variance" in name or "gamma" in name:
            weight.assign(random.uniform(0.7, 1.3, shape).astype("f"))
        elif len(shape) == 1 or "alpha" in name:
            weight.assign(random.normal(0, 0.2, shape).astype("f"))
        elif len(shape) > 1:
            summed = np.prod(shape[:2] if "depthwise" in getattr(weight, "path", name) else shape[:-1])
            weight.assign(random.normal(0, (1.5 / summed) ** 0.5, shape).astype("f"))
    return model


def mobile(keras, size=16):
    """MobileNetV2, MobileNetV3 and EfficientNet blocks, with both kinds of squeeze-excite and a dense head."""
    k = keras.layers

    def hard_swish(x):
        return k.Multiply()([x, k.Rescaling(1 / 6)(k.ReLU(6.0)(k.Rescaling(1.0, 3.0)(x)))])

    def block(x, activation, excite=None, stride=1):
        y = activation(k.BatchNormalization()(k.Conv2D(24, 1, use_bias=False)(x)))
        y = k.ZeroPadding2D(((0, 1), (0, 1)))(y) if stride == 2 else y
        y = k.DepthwiseConv2D(3, stride, "same" if stride == 1 else "valid", use_bias=False)(y)
        y = activation(k.BatchNormalization()(y))
        y = k.Multiply()([y, excite(k.GlobalAveragePooling2D()(y))]) if excite else y
        y = k.BatchNormalization()(k.Conv2D(8, 1, use_bias=False)(y))
        return k.Add()([x, y]) if stride == 1 else y

    def by_convolution(x):
        return k.Conv2D(24, 1, activation="sigmoid")(k.Conv2D(6, 1, activation="relu")(k.Reshape((1, 1, 24))(x)))

    def by_dense(x):
        return k.Reshape((1, 1, 24))(k.Dense(24, activation="sigmoid")(k.Dense(6, activation="relu")(x)))

    image = keras.Input((size, size, 3), name="image")
    x = k.Conv2D(8, 3, padding="same", name="stem")(k.Rescaling(2.0, -1.0)(image))
    x = block(x, lambda x: k.ReLU(6.0)(x))
    x = block(x, hard_swish, by_convolution, stride=2)
    x = block(x, lambda x: k.Activation("swish")(x), by_dense)
    x = k.Dropout(0.5)(k.GlobalAveragePooling2D()(k.Conv2D(160, 1, activation="gelu")(x)))
    return trained_like(keras.Model(image, k.Dense(10, name="logits")(x)))


def unet(keras, size=16):
    """Two inputs and two outputs, with every way down and up."""
    k = keras.layers
    image, hint = keras.Input((size, size, 3), name="rgb"), keras.Input((size, size, 1), name="hint")
    top = k.PReLU(shared_axes=[1, 2])(k.Conv2D(8, 3, padding="same")(k.Concatenate()([image, hint])))
    middle = k.LeakyReLU(0.1)(k.SeparableConv2D(12, 3, padding="same", depth_multiplier=2)(k.MaxPooling2D()(top)))
    low = k.Conv2D(12, 3, padding="same", dilation_rate=2, activation="relu")(k.AveragePooling2D(3, 2, "same")(middle))
    x = k.Concatenate()([k.Conv2DTranspose(6, 3, 2, "same", activation="relu")(low), middle, k.UpSampling2D()(low)])
    x = k.UpSampling2D(interpolation="bilinear")(k.Conv2D(8, 3, padding="same", groups=2)(x))
    x = k.Cropping2D(1)(k.ZeroPadding2D(1)(k.Add()([x, top])))
    mask = k.Softmax(name="mask")(k.Conv2D(4, 1)(x))
    return trained_like(keras.Model([image, hint], [mask, k.Dense(5, name="kind")(k.Flatten()(low))]))


def sound(keras):
    """One spatial axis, in a Sequential."""
    k = keras.layers
    layers = [k.Conv1D(8, 5, 2, activation="relu"), k.BatchNormalization(), k.MaxPooling1D(), k.Conv1D(48, 3)]
    head = [k.GlobalMaxPooling1D(), k.Dense(4, name="word")]
    return trained_like(keras.Sequential([keras.Input((64, 6), name="wave"), *layers, *head]))


def text(keras):
    """An embedding, a dilated causal convolution, attention after a norm, and an LSTM."""
    k = keras.layers
    tokens = keras.Input((8,), batch_size=1, dtype="int32", name="tokens")
    x = k.Conv1D(16, 3, padding="causal", dilation_rate=2)(k.Embedding(256, 16)(tokens))
    normed = k.LayerNormalization()(x)
    x = k.Add()([x, k.MultiHeadAttention(2, 8)(normed, normed)])
    return trained_like(keras.Model(tokens, k.Dense(4, name="topic")(k.LSTM(64)(x))))


def samples(model, count=16, seed=1):
    random = np.random.default_rng(seed)
    return [[random.random((1, *tensor.shape[1:]), np.float32) for tensor in model.inputs] for _ in range(count)]


def to_tflite(model, kind, per_tensor=False):
    """`kind` is float, float16, dynamic, or the interface of an 8-bit model: int8, uint8 or float32."""
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if kind != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "uint8", "float32"):
        names = [tensor.name for tensor in model.inputs]
        converter.representative_dataset = lambda: (
            dict(zip(names, each, strict=True)) if len(each) > 1 else each for each in samples(model)
        )
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(kind)
        converter._experimental_disable_per_channel = per_tensor
    return converter.convert()
