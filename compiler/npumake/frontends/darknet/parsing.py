"""Reads a .cfg into a network, and lists all that is wrong with it."""

import math
from collections.abc import Iterator, Sequence

from npumake.config.source import Source
from npumake.errors import ConfigError, NpumakeError, suggestion
from npumake.frontends.darknet.cfg import Section, read_sections, refuse
from npumake.frontends.darknet.network import ACTIVATIONS, INPUT, Layer, Network, Size, Yolo
from npumake.frontends.darknet.sections import ALIASES, EVERY_FIXED, EVERY_IDLE, KINDS, Kind
from npumake.frontends.limits import MAX_TENSOR_ELEMENTS

MAX_LAYERS = 5000


def read_network(source: Source) -> Network:
    sections = read_sections(source.path, str(source))
    if len(sections) < 2 or ALIASES.get(sections[0].kind, sections[0].kind) != "net":
        raise NpumakeError(f"{source}: is not a Darknet .cfg, which has [net] and then layers\n  check the file")
    if len(sections) > MAX_LAYERS:
        raise NpumakeError(f"{source}: has {len(sections):,} sections; the limit is {MAX_LAYERS:,}\n  split the model")
    batch, first = _input(sections[0], source)
    layers: list[Layer | None] = []
    problems: list[str] = []
    for section in sections[1:]:
        try:
            kind = _kind(section)
            problems += map(str, _refused_keys(section, kind))
            layers.append(_layer(section, kind, first, layers))
        except NpumakeError as error:
            problems.append(str(error))
            layers.append(None)
    refuse(problems)
    network = Network(
        batch, first, tuple(layer for layer in layers if layer), bool(sections[0].number("letter_box", 0))
    )
    _check_decoding(network, sections, source)
    return network


def _input(net: Section, source: Source) -> tuple[int, Layer]:
    """The layers fit any size, so the user's wins. The cfg's batch is for training."""
    channels, given = net.integer("channels", 3), source.inputs[INPUT].shape if INPUT in source.inputs else None
    shape = given or [1, channels, net.integer("height"), net.integer("width")]
    if len(shape) != 4 or shape[1] != channels:
        raise ConfigError(
            f'{source}: input "{INPUT}" cannot have the shape {shape}\n  give [1, {channels}, HEIGHT, WIDTH]'
        )
    return shape[0], Layer(INPUT, net.line, None, (), _bounded(net, Size(*shape[1:])))


def _kind(section: Section) -> Kind:
    if kind := KINDS.get(ALIASES.get(section.kind, section.kind)):
        return kind
    remedy = f"the layers that are read: {', '.join(KINDS)}. For others, convert the model to ONNX"
    raise section.problem(None, "is not a layer that npumake reads", remedy)


def _refused_keys(section: Section, kind: Kind) -> Iterator[NpumakeError]:
    for key, taken in {**EVERY_FIXED, **kind.fixed}.items():
        if key in section.entries:
            given = section.text(key) if taken is None or isinstance(taken, str) else section.number(key)
            if given != taken:
                what = f"has {key}={section.text(key)[:40]}, which changes the result in a way that npumake lacks"
                yield section.problem(key, what, "use a model that was trained without it")


def _layer(section: Section, kind: Kind, first: Layer, before: Sequence[Layer | None]) -> Layer | None:
    """None where a layer that it reads could not be read, which has been said."""
    activation = section.text("activation", kind.activation) if kind.activation else "linear"
    if activation not in ACTIVATIONS:
        what = f'has the activation "{activation[:40]}", which npumake lacks'
        raise section.problem("activation", what, f"choose from: {', '.join(ACTIVATIONS)}")
    links = section.integers(kind.links, -len(before), len(before) - 1) if kind.links else []
    wanted = [before[-1] if before else first] * (section.kind != "route") + [before[index] for index in links]
    inputs = tuple(layer for layer in wanted if layer)
    if len(inputs) < len(wanted):
        return None
    if heads := [layer for layer in inputs if isinstance(layer.operation, Yolo)]:
        what = f"reads the [yolo] layer at line {heads[0].line}"
        raise section.problem(kind.links, what, "route from a layer before that one")
    operation, size = kind.read(section, inputs)
    known = {*section.read, *kind.fixed, *kind.idle.split(), *EVERY_IDLE.split()}
    for key in (key for key in section.entries if key not in known):
        section.notice(key, f'has the unknown key "{key[:40]}", which is passed over', suggestion(key, sorted(known)))
    return Layer(f"{kind.prefix}_{len(before)}", section.line, operation, inputs, _bounded(section, size), activation)


def _bounded(section: Section, size: Size) -> Size:
    if math.prod(size) > MAX_TENSOR_ELEMENTS:
        what = f"gives {size}, over the limit of {MAX_TENSOR_ELEMENTS:,} elements"
        raise section.problem(None, what, "use a smaller width and height")
    return size


def _check_decoding(network: Network, sections: Sequence[Section], source: Source) -> None:
    if source.decode and len({yolo.classes for _, yolo in network.heads}) != 1:
        why = "its [yolo] layers differ in their classes" if network.heads else "it has no [yolo] layer"
        raise ConfigError(f"{source}: cannot be decoded: {why}\n  remove decode and nms")
    if source.nms and network.batch > 1:
        raise ConfigError(f"{source}: nms takes one image, not a batch of {network.batch}\n  make the batch 1")
    for section in sections if source.nms else ():
        if section.text("nms_kind", "default") not in ("default", "greedynms"):
            section.notice("nms_kind", "asks for another kind of NMS", "boxes are suppressed by their plain IoU")
