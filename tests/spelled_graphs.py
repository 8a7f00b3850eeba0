"""Random graphs that also have the operators which the import spells out, in ranks 1 to 6 and batches up to 4."""

import math

import numpy as np
import onnx

from harness import onnxruntime_of
from random_graphs import REFUSALS, Grower

MICROSOFT = {"domain": "com.microsoft"}
OPSETS = (11, 13, 17, 18, 21, 23, 24, 24)
FLOAT, BOOL, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL, onnx.TensorProto.INT64


class WideGrower(Grower):
    """What the model's opset lacks is refused by onnxruntime, and so taken back."""

    window_ranks = (3, 4, 5)

    def input_shape(self):
        rank = self.pick([1, 2, 3, 3, 3, 4, 4, 5, 5, 6])
        return [self.some(1, 4) if rank > 1 else self.some(4, 20), *self.some(1, {5: 5, 6: 3}.get(rank, 8), rank - 1)]

    def _value(self, name):
        try:
            return onnxruntime_of(self.net.model(name).SerializeToString())(self.feeds)[name]
        except (onnx.shape_inference.InferenceError, *REFUSALS):
            return None

    def maybe(self, value):
        return self.pick([value, ""])

    def flags(self, *names):
        return {name: self.some(0, 1) for name in names}

    def gains(self, *shape):
        return self.random.uniform(0.5, 1.5, shape)

    def projected(self, x, shape, width):
        return self.net.MatMul(x, self.net.weights(width, shape[-1]).T)

    def mask(self, shape, dtype=bool):
        """A constant, or a model input, of mostly ones."""
        array = (self.random.random(shape) < 0.7).astype(dtype)
        return array if self.some(0, 1) else self.fed(array)

    def fed(self, array):
        name = self.net.input(f"given{len(self.feeds)}", array.shape, array.dtype)
        self.feeds[name] = array
        return name

    def _add_recurrent_layer(self, x, shape):
        if len(shape) != 3:
            return None
        net, (steps, batch, features), size = self.net, shape, self.some(1, 6)
        op, gates, curves = self.pick([("LSTM", 4, 3), ("GRU", 3, 2), ("RNN", 1, 1)])
        direction = self.pick(["forward", "reverse", "bidirectional"])
        count = 1 + (direction == "bidirectional")
        weights = [self.random.normal(size=(count, gates * size, n)) / math.sqrt(n) for n in (features, size)]
        lengths = np.array(self.some(1, steps, batch), np.int32)
        states = self.random.normal(size=(1 + (op == "LSTM"), count, batch, size)).astype("f") / 2
        optional = [
            net.weights(count, 2 * gates * size),
            lengths,
            *states,
            *[net.weights(count, 3 * size)] * (gates > 3),
        ]
        options = self.flags(*{"LSTM": ["input_forget"], "GRU": ["linear_before_reset"], "RNN": []}[op])
        options |= self.pick([{}, {}, {"clip": 0.8}, {"activations": ["Sigmoid", "Softsign", "Relu"][:curves] * count}])
        results = getattr(net, op)(
            x,
            *weights,
            *map(self.maybe, optional),
            hidden_size=size,
            direction=direction,
            outputs=1 + len(states),
            **options,
        )
        return self.pick([results[0], *results])

    def _add_loop(self, x, shape):
        net, name, steps = self.net, f"loop{len(self.net.nodes)}", self.some(1, 4)

        def step(*terms):
            total = net.Sum(self.projected(f"{name}.h", shape[1:], shape[-1]), *terms, out=f"{name}.sum")
            return [(net.Tanh(total, out=f"{name}.next"), FLOAT), (net.Neg(total, out=f"{name}.row"), FLOAT)]

        if len(shape) < 3:
            return None
        first, state = self.random.normal(size=shape[1:]), (f"{name}.h", FLOAT, shape[1:])
        if self.some(0, 1):
            body = net.body([state, (f"{name}.x", FLOAT, shape[1:])], lambda: step(f"{name}.x"))
            options = {
                f"scan_{key}": [self.some(0, 1)] for key in ("input_directions", "output_directions", "output_axes")
            }
            return self.pick(net.Scan(first, x, body=body, num_scan_inputs=1, outputs=2, **options))
        body = net.body(
            [(f"{name}.i", INT64, []), (f"{name}.go", BOOL, []), state],
            lambda: [
                (net.Less(f"{name}.i", steps - 1, out=f"{name}.again"), BOOL),
                *step(net.Gather(x, f"{name}.i", out=f"{name}.x")),
            ],
        )
        return self.pick(net.Loop(shape[0], True, first, body=body, outputs=2))

    def _add_attention(self, x, shape):
        if len(shape) != 3:
            return None
        net, (batch, tokens, _), groups, depth, past = (
            self.net,
            shape,
            self.some(1, 2),
            self.some(2, 4),
            self.some(0, 2),
        )
        heads = groups * self.some(1, 2)
        q, k, v = (self.projected(x, shape, count * depth) for count in (heads, groups, groups))
        cache = self.random.normal(size=(2, batch, groups, past, depth)) if past else []
        sizes = self.pick([(tokens, tokens + past), (batch, 1, tokens, tokens + past)])
        mask = self.pick(["", self.mask(sizes), self.random.normal(size=sizes)])
        options = self.flags("is_causal") | self.pick([{}, {"scale": 0.3}, {"softcap": 2.0}])
        results = net.Attention(q, k, v, mask, *cache, q_num_heads=heads, kv_num_heads=groups, outputs=3, **options)
        return results[0]

    def _add_onnxruntimes_attention(self, x, shape):
        if len(shape) != 3:
            return None
        net, (batch, tokens, width), heads, depth = self.net, shape, self.some(1, 3), self.some(2, 4)
        seen = (self.random.random((batch, tokens)) < 0.7).astype(np.int32)
        seen[:, 0] = 1
        mask = self.pick(["", seen, seen.sum(1, np.int32)])
        bias, added = (
            net.weights(3 * heads * depth) / 4,
            self.maybe(self.random.normal(size=(1, heads, tokens, tokens))),
        )
        options, form = {"num_heads": heads, **MICROSOFT}, self.some(0, 2)
        if form == 0:
            weights = net.weights(3 * heads * depth, width).T
            return net.Attention(x, weights, bias, mask, "", added, **self.flags("unidirectional"), **options)
        if form == 1:
            q, k, v = (self.projected(x, shape, heads * depth) for _ in range(3))
            return net.MultiHeadAttention(
                q, k, v, self.maybe(bias), mask, added, **self.flags("unidirectional"), **options
            )
        q, k, v = (self.projected(x, shape, count * 16) for count in (heads, 1, 1))
        lengths, angles = (np.full(batch, tokens - 1, np.int32), np.array(tokens, np.int32)), self.gains(tokens, 8) * 9
        options |= self.flags("do_rotary", "rotary_interleaved") | {"local_window_size": self.pick([-1, 2])}
        given = q, k, v, "", "", *lengths, np.cos(angles), np.sin(angles)
        return net.GroupQueryAttention(*given, kv_num_heads=1, outputs=3, **options)[0]

    def _add_rotary_embedding(self, x, shape):
        if len(shape) not in (3, 4):
            return None
        net, batch, tokens, pairs = self.net, shape[0], shape[-2], self.some(1, 3)
        depth, heads = 2 * pairs + self.pick([0, 2]), self.some(1, 2) if len(shape) == 3 else 1
        x, angles = self.projected(x, shape, heads * depth), self.gains(12, pairs) * 9
        options = self.flags("interleaved") | {"rotary_embedding_dim": 2 * pairs}
        options["num_heads"] = heads if len(shape) == 3 else shape[1]
        caches, positions = np.array([np.cos(angles), np.sin(angles)]), self.random.integers(0, 12, (batch, tokens))
        return self.pick(
            [
                lambda: net.RotaryEmbedding(x, *caches, positions, **options),
                lambda: net.RotaryEmbedding(x, *caches[:, positions], **options),
                lambda: net.RotaryEmbedding(x, self.pick([positions, [1]]), *caches, **options, **MICROSOFT),
            ]
        )()

    def _add_norm(self, x, shape):
        net, axis, channels = self.net, self.some(-len(shape), len(shape) - 1), shape[1:2]
        groups = self.pick([n for n in range(1, math.prod(channels) + 1) if math.prod(channels) % n == 0])
        is_map, is_row = math.prod(shape[2:]) > 3, shape[-1] > 3
        return self.pick(
            [
                lambda: is_map and net.InstanceNormalization(x, *self.gains(2, *channels), epsilon=0.01),
                lambda: (
                    is_map and net.GroupNormalization(x, *self.gains(2, *channels), num_groups=groups, epsilon=0.01)
                ),
                lambda: (
                    is_map
                    and net.MeanVarianceNormalization(net.Add(x, self.gains(*shape)), axes=[*range(2, len(shape))])
                ),
                lambda: (
                    shape[axis] > 3
                    and net.LpNormalization(net.Add(x, self.gains(*shape)), axis=axis, p=self.some(1, 2))
                ),
                lambda: net.LogSoftmax(x, axis=axis),
                lambda: is_row and net.SimplifiedLayerNormalization(x, self.gains(shape[-1]), epsilon=0.01),
                lambda: (
                    is_row
                    and net.SkipLayerNormalization(
                        x, net.Relu(x), *self.gains(self.some(1, 3), shape[-1]), epsilon=0.01, **MICROSOFT
                    )
                ),
                lambda: (
                    is_row
                    and net.SkipSimplifiedLayerNormalization(
                        x, x, *self.gains(self.some(1, 2), shape[-1]), epsilon=0.01, **MICROSOFT
                    )
                ),
            ]
        )()

    def _add_other_reduction(self, x, shape):
        net, axes = self.net, [self.some(-len(shape), len(shape) - 1)]
        op = self.pick(["ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "LpPool", "GlobalLpPool"])
        x = net.Add(net.Abs(x), 0.5)
        if op.endswith("Pool"):
            window = self._window(shape) if op == "LpPool" and len(shape) > 2 else {}
            fits = all(a <= b for a, b in zip(window.get("kernel_shape", ()), shape[2:], strict=False))
            return 2 < len(shape) < 6 and fits and getattr(net, op)(x, p=self.some(1, 2), **window)
        given, options = ([axes], {}) if net.opset >= 18 else ([], {"axes": axes})
        return getattr(net, op)(x, *given, **options, **self.flags("keepdims"))

    def _add_fused_operator(self, x, shape):
        net, width, curve = self.net, shape[-1], self.pick(["Relu", "Tanh", "LeakyRelu", "HardSigmoid", "Clip"])
        convolution = {"activation": curve, "activation_params": [0.1, 0.6][: 1 + (curve != "LeakyRelu")], **MICROSOFT}
        filters = net.weights(3, *shape[1:2], *[1] * len(shape[2:]))
        return self.pick(
            [
                lambda: 2 < len(shape) < 6 and net.FusedConv(x, filters, net.weights(3), **convolution),
                lambda: net.FusedGemm(
                    x, net.weights(4, width), transB=1, activation="LeakyRelu", activation_alpha=0.2, **MICROSOFT
                ),
                lambda: (
                    len(shape) > 1
                    and net.FusedMatMul(x, x, alpha=0.5, **{self.pick(["transA", "transB"]): 1}, **MICROSOFT)
                ),
                lambda: len(shape) > 2 and net.FusedMatMul(x, x, transB=1, transBatchA=1, transBatchB=1, **MICROSOFT),
                lambda: getattr(net, self.pick(["BiasGelu", "FastGelu"]))(x, net.weights(width), **MICROSOFT),
                lambda: getattr(net, self.pick(["Gelu", "QuickGelu"]))(x, **MICROSOFT),
                lambda: getattr(net, self.pick(["Sum", "Mean", "Max", "Min"]))(x, net.Neg(x), self._partner(shape)),
                lambda: net.MatMul(x, net.weights(width)),
                lambda: net.MatMulNBits(
                    x,
                    self.random.integers(0, 256, (3, -(-width // 16), 8), np.uint8),
                    self.gains(3 * -(-width // 16)) / 16,
                    self.maybe(self.random.integers(0, 256, 3 * -(-width // 32), np.uint8)),
                    **{"K": width, "N": 3, "bits": 4, "block_size": 16, **MICROSOFT},
                ),
            ]
        )()

    def _add_where(self, x, shape):
        x, shape = self.projected(x, shape, shape[-1]), [self.pick([1, size]) for size in shape]
        if self.some(0, 3) == 0:
            test, below = self.pick(["Greater", "Less"]), self.pick([0.0, self.net.Mul(0.2, x)])
            return self.net.Where(getattr(self.net, test)(x, 0.0), *[x, below][:: 1 if test == "Greater" else -1])
        choices = [x, self.pick([0.0, -1.5, self.net.Relu(x)])][:: self.pick([1, -1])]
        return self.net.Where(self.mask(shape), *choices)

    def _add_scatter(self, x, shape):
        depth = self.some(1, len(shape))
        by_axis = [
            self.pick([range(n), range(n // 2, n), range(0, n, 2), self.random.permutation(n)[:2]]) for n in shape
        ]
        indices = np.stack(np.meshgrid(*by_axis[:depth], indexing="ij"), -1)
        updates = x
        for axis in range(depth):
            updates = self.net.Gather(updates, np.arange(indices.shape[axis]), axis=axis)
        if self.some(0, 2) == 0:
            indices = self.random.permutation(indices.reshape(-1, depth) - shape[:depth]).reshape(indices.shape)
        options = self.pick([{}, {}, {"reduction": self.pick(["add", "mul", "max"])}])
        return self.net.ScatterND(x, indices, self.net.Tanh(updates), **options)

    def _add_indexing_by_element(self, x, shape):
        axis = self.some(0, len(shape) - 1)
        every = np.indices(shape)[axis]
        indices = self.pick([np.flip(every, axis), self.random.permuted(every, axis=axis)]).take(
            range(0, shape[axis], 2), axis
        )
        picked = self.net.GatherElements(x, indices - self.pick([0, shape[axis]]), axis=axis)
        if self.some(0, 2) == 0:
            return self.net.GatherND(picked, self.random.integers(0, indices.shape[:2], (3, len(shape[:2]))))
        return self.net.ScatterElements(x, indices, self.net.Tanh(picked), axis=axis)

    def _add_einsum(self, x, shape):
        sizes = dict(zip("abcdefgh", shape, strict=False)) | {"y": self.some(1, 4), "z": self.some(2, 3)}
        terms, operands = ["abcdefgh"[: len(shape)]], [x]
        for _ in range(self.some(0, 2)):
            terms.append("".join(self.pick([*sizes]) for _ in range(self.some(1, 3))))
            operands.append(self.random.normal(size=[sizes[label] for label in terms[-1]]) / 2)
        labels = self.random.permutation(sorted({*"".join(terms)}))
        result = self.pick(["", *["->" + "".join(labels[: self.some(1, 6)])] * 3])
        return self.net.Einsum(*operands, equation=",".join(terms) + result)

    def _add_padded_transposed_convolution(self, x, shape):
        if len(shape) not in self.window_ranks:
            return None
        strides = self.some(1, 3, len(shape) - 2)
        weights = self.net.weights(shape[1], self.some(1, 3), *(stride + self.some(0, 2) for stride in strides))
        options = {"auto_pad": self.pick(["SAME_UPPER", "SAME_LOWER", "VALID"]), "strides": strides}
        return self.net.ConvTranspose(x, weights, output_padding=[self.some(0, n - 1) for n in strides], **options)


def spelled_graph(seed):
    """Gives a model, and values for its inputs. Its masks are inputs too."""
    grower = WideGrower(seed, opset=OPSETS[seed % len(OPSETS)])
    model = grower.grow()
    return model, grower.feeds
