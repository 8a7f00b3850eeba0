"""Reads a .cfg into a network, and lists all that is wrong with it."""

import math
from collections.abc import Iterable, Iterator, Sequence

from npumake.errors import ConfigError, NpumakeError, suggestion
from npumake.frontends.darknet.cfg import Section, read_sections, refuse
from npumake.frontends.darknet.network import ACTIVATIONS, INPUT, DarknetLayer, DarknetNetwork, Size, Yolo
from npumake.frontends.darknet.sections import ALIASES, EVERY_FIXED, EVERY_IDLE, KINDS, NET_KEYS, SectionKind
from npumake.frontends.limits import MAX_TENSOR_ELEMENTS
from npumake.frontends.source.source import Source

MAX_LAYERS = 5000


def read_network(source: Source) -> DarknetNetwork:
    sections = read_sections(source.path, str(source))
    if len(sections) < 2 or ALIASES.get(sections[0].kind, sections[0].kind) != "net":
        raise NpumakeError(f"{source}: is not a Darknet .cfg, which has [net] and then layers\n  check the file")
    if len(sections) > MAX_LAYERS:
        raise NpumakeError(f"{source}: has {len(sections):,} sections; the limit is {MAX_LAYERS:,}\n  split the model")
    batch, first = _input(sections[0], source)
    layers: list[DarknetLayer | None] = []
    problems = _unknown_keys(sections[0], NET_KEYS.split())
    for section in sections[1:]:
        try:
            kind = _kind(section)
            problems += map(str, _refused_keys(section, kind))
            layers.append(layer := _layer(section, kind, first, layers))
            if layer:  # Else some of its keys have not been read.
                problems += _unknown_keys(section, [*kind.fixed, *kind.idle.split(), *EVERY_FIXED, *EVERY_IDLE.split()])
        except NpumakeError as error:
            problems.append(str(error))
            layers.append(None)
    refuse(problems)
    letterbox, diou_exponent = bool(sections[0].number("letter_box", 0)), _diou_exponent(sections, source)
    network = DarknetNetwork(batch, first, tuple(layer for layer in layers if layer), letterbox, diou_exponent)
    _check_decoding(network, source)
    return network


def _input(net: Section, source: Source) -> tuple[int, DarknetLayer]:
    """Make the network's input. A size that the user sets wins, and the cfg's batch is only for training."""
    channels, declared_shape = (
        net.integer("channels", 3),
        source.inputs[INPUT].shape if INPUT in source.inputs else None,
    )
    shape = declared_shape or [1, channels, net.integer("height"), net.integer("width")]
    if len(shape) != 4 or shape[1] != channels:
        raise ConfigError(
            f'{source}: input "{INPUT}" cannot have the shape {shape}\n  give [1, {channels}, HEIGHT, WIDTH]'
        )
    return shape[0], DarknetLayer(INPUT, net.line, None, (), _bounded(net, Size(*shape[1:])))


def _kind(section: Section) -> SectionKind:
    if kind := KINDS.get(ALIASES.get(section.kind, section.kind)):
        return kind
    remedy = f"the layers that are read: {', '.join(KINDS)}. For others, convert the model to ONNX"
    raise section.problem(None, "is not a layer that npumake reads", remedy)


def _refused_keys(section: Section, kind: SectionKind) -> Iterator[NpumakeError]:
    for key, taken in {**EVERY_FIXED, **kind.fixed}.items():
        if key in section.entries:
            written = section.text(key) if taken is None or isinstance(taken, str) else section.number(key)
            if written != taken:
                what = f"has {key}={section.text(key)[:40]}, which changes the result in a way that npumake lacks"
                yield section.problem(key, what, "use a model that was trained without it")


def _unknown_keys(section: Section, accepted: Iterable[str]) -> list[str]:
    """Report keys that are misspelt or from another Darknet fork, since they may mean a different network."""
    known = sorted({*section.read, *accepted})
    remedy = "or remove the line if it bears only on training"
    return [
        str(section.problem(key, f'has the unknown key "{key[:40]}"', f"{suggestion(key, known)}  {remedy}"))
        for key in section.entries
        if key not in known
    ]


def _layer(
    section: Section, kind: SectionKind, first: DarknetLayer, before: Sequence[DarknetLayer | None]
) -> DarknetLayer | None:
    """Parse one layer, or return None if it reads a layer whose failure has been reported already."""
    activation = section.text("activation", kind.activation) if kind.activation else "linear"
    if not kind.activation and section.text("activation", "linear") != "linear":
        raise section.problem("activation", "has an activation, which npumake lacks in this layer", "remove it")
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
    return DarknetLayer(
        f"{kind.prefix}_{len(before)}", section.line, operation, inputs, _bounded(section, size), activation
    )


def _bounded(section: Section, size: Size) -> Size:
    if math.prod(size) > MAX_TENSOR_ELEMENTS:
        what = f"gives {size}, over the limit of {MAX_TENSOR_ELEMENTS:,} elements"
        raise section.problem(None, what, "use a smaller width and height")
    return size


def _check_decoding(network: DarknetNetwork, source: Source) -> None:
    if source.decode and len({yolo.classes for _, yolo in network.heads}) != 1:
        why = "its [yolo] layers differ in their classes" if network.heads else "it has no [yolo] layer"
        raise ConfigError(f"{source}: cannot be decoded: {why}\n  remove decode and nms")
    if source.nms and network.batch > 1:
        raise ConfigError(f"{source}: nms takes one image, not a batch of {network.batch}\n  make the batch 1")


def _diou_exponent(sections: Sequence[Section], source: Source) -> float | None:
    """Return the DIoU exponent of the last [yolo] section, which Darknet applies to the boxes of all heads."""
    last = next((section for section in reversed(sections) if section.kind == "yolo"), None)
    if not (source.nms and last) or (kind := last.text("nms_kind", "default")) in ("default", "greedynms"):
        return None
    if kind != "diounms":
        remedy = (
            "choose default, greedynms or diounms, or set  decode: true  in place of nms, and suppress them yourself"
        )
        raise last.problem("nms_kind", f"has nms_kind={kind[:40]}, which npumake lacks", remedy)
    if (exponent := last.number("beta_nms", 0.6)) <= 0:
        raise last.problem("beta_nms", f"has beta_nms={exponent:g}", "give a number above 0")
    return exponent
