"""TFLite files written operator by operator, for what today's converter no longer writes."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils


class Writer:
    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])

    def tensor(self, shape, dtype="float32", name="", scale=None, zero_point=0, axis=0):
        tensor = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), name=name)
        if scale is not None:
            scales = np.ravel(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *arguments, **keywords):
        self.graph.inputs.append(self.tensor(*arguments, **keywords))
        return self.graph.inputs[-1]

    def constant(self, array, dtype="float32", **keywords):
        array = np.asarray(array).astype(dtype)
        number = self.tensor(array.shape, dtype, **keywords)
        self.graph.tensors[number].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return number

    def op(self, kind, inputs, *outputs, options=None):
        """`options` are bytes for a custom operator."""
        code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        custom = kind if code == schema.BuiltinOperator.CUSTOM else None
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, builtinCode=code))
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, list(inputs), list(outputs))
        if custom:
            operator.customOptions = options and list(options)
        elif options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.graph.operators.append(operator)
        return outputs[0]

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs)
        path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))
        return path


def litert_of(path):
    """The file as its users run it, with LiteRT's default delegate."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()

    def run(feeds):
        for each in interpreter.get_input_details():
            interpreter.set_tensor(each["index"], feeds[each["name"]])
        interpreter.invoke()
        return {each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()}

    return run


def old_uint8(path):
    """As TensorFlow 1 wrote MobileNets: every tensor uint8 with one scale, and zero points on the weights too."""
    random, w = np.random.default_rng(0), Writer()

    def layer(kind, options, x, x_scale, shape, result, scale, zero_point=0, name=""):
        weights = w.constant(random.integers(30, 230, shape), "uint8", scale=0.004, zero_point=125)
        bias = w.constant(random.integers(-2000, 2000, result[-1]), "int32", scale=x_scale * 0.004)
        y = w.tensor(result, "uint8", name, scale, zero_point)
        return w.op(kind, [x, weights, bias], y, options=options)

    relu6, unit = schema.ActivationFunctionType.RELU6, 6 / 255
    x = w.input((1, 16, 16, 3), "uint8", "input", 1 / 128, 128)
    x = layer("CONV_2D", schema.Conv2DOptionsT(0, 2, 2, relu6), x, 1 / 128, (8, 3, 3, 3), (1, 8, 8, 8), unit)
    depthwise = schema.DepthwiseConv2DOptionsT(0, 1, 1, 2, relu6)
    x = layer("DEPTHWISE_CONV_2D", depthwise, x, unit, (1, 3, 3, 16), (1, 8, 8, 16), unit)
    pool = schema.Pool2DOptionsT(schema.Padding.VALID, 4, 4, 4, 4)
    x = w.op("AVERAGE_POOL_2D", [x], w.tensor((1, 2, 2, 16), "uint8", scale=unit), options=pool)
    x = layer("FULLY_CONNECTED", schema.FullyConnectedOptionsT(), x, unit, (10, 64), (1, 10), 0.04, 120)
    y = w.tensor((1, 10), "uint8", "scores", 1 / 256)
    return w.save(path, w.op("SOFTMAX", [x], y, options=schema.SoftmaxOptionsT(1.0)))
