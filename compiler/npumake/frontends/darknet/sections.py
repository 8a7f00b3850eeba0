"""What each kind of section means, with Darknet's defaults: which keys are read, passed over, or refused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from npumake.frontends.darknet import network as n
from npumake.frontends.darknet.cfg import Section
from npumake.frontends.darknet.network import DarknetLayer, Pair, Size

MAX_WINDOW = 255

Reader = Callable[[Section, Sequence[DarknetLayer]], tuple[n.Operation, Size]]


@dataclass(frozen=True)
class SectionKind:
    prefix: str
    """Of its layers' names."""
    read: Reader
    activation: str | None = None
    """The default, if it has one."""
    links: str | None = None
    """The key that names further inputs."""
    fixed: Mapping[str, float | str | None] = field(default_factory=dict)
    """Keys that would change the result, with the one value that is taken, if any."""
    idle: str = ""
    """Keys that bear only on training, or on nothing."""


def _convolution(section: Section, inputs: Sequence[DarknetLayer]) -> tuple[n.Operation, Size]:
    channels = inputs[0].size.channels
    filters, groups = section.integer("filters", 1), max(section.integer("groups", 1, least=0), 1)
    window, dilation = section.integer("size", 1, most=MAX_WINDOW), section.integer("dilation", 1, most=MAX_WINDOW)
    padding, stride = section.integer("padding", 0, 0, MAX_WINDOW), _stride(section)
    padding, dilation = window // 2 if section.number("pad", 0) else padding, dilation if window > 1 else 1
    if channels % groups or filters % groups:
        what = f"cannot split {channels} channels and {filters} filters into {groups} groups"
        raise section.problem("groups", what, "make groups divide both")
    if dilation > 1 and 2 * padding != window - 1:
        raise section.problem("dilation", "is dilated, which Darknet defines only when centred", "use pad=1, size odd")
    normalized = any([section.number("batch_normalize", 0), section.number("cbn", 0)])
    shape = (filters, channels // groups, window, window)
    size = Size(filters, *_positions(section, inputs[0].size, 2 * padding - window, stride))
    return n.Convolution(shape, groups, stride, dilation, padding * dilation, normalized), size


def _max_pool(section: Section, inputs: Sequence[DarknetLayer]) -> tuple[n.Operation, Size]:
    stride, window = _stride(section), section.integer("size", section.integer("stride", 1), most=MAX_WINDOW)
    padding, size = section.integer("padding", window - 1, 0, 2 * (window - 1)), inputs[0].size
    return n.MaxPool(window, stride, padding), Size(size.channels, *_positions(section, size, padding - window, stride))


def _stride(section: Section) -> Pair:
    both = section.integer("stride", 1)
    return section.integer("stride_y", both), section.integer("stride_x", both)


def _positions(section: Section, size: Size, slack: int, stride: Pair) -> Pair:
    if min(size[1:]) + slack < 0:
        raise section.problem("size", f"has a window larger than its input of {size}", "use a larger width and height")
    return (size.height + slack) // stride[0] + 1, (size.width + slack) // stride[1] + 1


def _route(section: Section, inputs: Sequence[DarknetLayer]) -> tuple[n.Operation, Size]:
    groups = section.integer("groups", 1)
    _require_one_grid(section, "layers", inputs)
    if any(each.size.channels % groups for each in inputs):
        raise section.problem("groups", f"cannot split {_sizes(inputs)} into {groups} groups", "change groups")
    size = inputs[0].size._replace(channels=sum(each.size.channels for each in inputs) // groups)
    return n.Route(groups, section.integer("group_id", 0, 0, groups - 1)), size


def _shortcut(section: Section, inputs: Sequence[DarknetLayer]) -> tuple[n.Operation, Size]:
    _require_one_grid(section, "from", inputs)
    return n.Shortcut(), inputs[0].size


def _product(section: Section, inputs: Sequence[DarknetLayer]) -> tuple[n.Operation, Size]:
    """Parse a layer that multiplies an earlier one by the gains in the layer before it."""
    size = inputs[-1].size
    if len(inputs) != 2 or any(gain not in (1, each) for gain, each in zip(inputs[0].size, size, strict=True)):
        raise section.problem("from", f"cannot multiply {_sizes(inputs)}", "name one layer of a size that fits")
    return n.Product(), size


def _require_one_grid(section: Section, key: str, inputs: Sequence[DarknetLayer]) -> None:
    if len({each.size[1:] for each in inputs}) > 1:
        remedy = f"check {key}, and that the input's width and height are multiples of the total stride, often 32"
        raise section.problem(key, f"joins layers of unequal height or width: {_sizes(inputs)}", remedy)


def _sizes(layers: Sequence[DarknetLayer]) -> str:
    return " and ".join(f"{each.name} ({each.size})" for each in layers[:8])


def _upsample(section: Section, inputs: Sequence[DarknetLayer]) -> tuple[n.Operation, Size]:
    stride, (channels, height, width) = section.integer("stride", 2), inputs[0].size
    return n.Upsample(stride, section.number("scale", 1)), Size(channels, height * stride, width * stride)


def _softmax(section: Section, inputs: Sequence[DarknetLayer]) -> tuple[n.Operation, Size]:
    if inputs[0].size[1:] != (1, 1):
        raise section.problem(None, f"is taken only over channels, not over {inputs[0].size}", "put [avgpool] first")
    return n.Softmax(), inputs[0].size


def _yolo(section: Section, inputs: Sequence[DarknetLayer]) -> tuple[n.Operation, Size]:
    classes, count, numbers = section.integer("classes", 20), section.integer("num", 1), section.numbers("anchors")
    mask = section.integers("mask", 0, count - 1) if "mask" in section.entries else range(count)
    if len(numbers) < (least := 2 * max(mask) + 2):
        raise section.problem("anchors", f"has {len(numbers)} numbers in anchors, and needs {least}", "add the rest")
    if (channels := len(mask) * (classes + 5)) != inputs[0].size.channels:
        what = f"needs {channels} channels for {len(mask)} anchors and {classes} classes, but has {_sizes(inputs)}"
        raise section.problem("classes", what, f"mend classes or mask, or set filters={channels} in the layer before")
    anchors = tuple((numbers[2 * each], numbers[2 * each + 1]) for each in mask)
    return n.Yolo(anchors, classes, section.number("scale_x_y", 1), bool(section.number("new_coords", 0))), inputs[
        0
    ].size


def _unchanged(_: Section, inputs: Sequence[DarknetLayer]) -> tuple[n.Operation, Size]:
    return n.Route(), inputs[0].size


def _zeros(keys: str) -> dict[str, float | str | None]:
    return dict.fromkeys(keys.split(), 0)


EVERY_FIXED = _zeros("dontload dontloadscales numload")
EVERY_IDLE = (
    "burnin_update clip dont_update learning_rate onlyforward smooth stopbackward stream train_only_bn wait_stream"
)
NET_KEYS = (
    "channels height width letter_box "  # The others bear only on training, or on speed.
    "adam adversarial_lr angle aspect attention augment_speed b1 b2 badlabels_rejection_percentage batch blur burn_in "
    "center clip contrastive contrastive_color contrastive_jit_flip cudnn_half cutmix decay dynamic_minibatch "
    "ema_alpha eps equidistant_point exposure flip gamma gaussian_noise hue inputs label_smooth_eps learning_rate "
    "learning_rate_min loss_scale max_batches max_chart_loss max_crop max_ratio min_crop min_ratio mixup momentum "
    "mosaic mosaic_bound notruth num_sigmas_reject_badlabels optimized_memory policy power random resize_step "
    "saturation scale scales seq_scales sequential_subdivisions sgdr_cycle sgdr_mult step steps subdivisions "
    "time_steps track try_fix_nan unsupervised use_cuda_graph weights_reject_freq workspace_size_limit_mb"
)
ALIASES = {"conv": "convolutional", "max": "maxpool", "avg": "avgpool", "soft": "softmax", "network": "net"}
KINDS = {
    "convolutional": SectionKind(
        "conv",
        _convolution,
        "logistic",
        fixed=_zeros("antialiasing bin_output binary coordconv flipped rotate stretch stretch_sway sway xnor")
        | {"share_index": None},
        idle="angle assisted_excitation dot grad_centr reverse",
    ),
    "maxpool": SectionKind(
        "pool", _max_pool, fixed=_zeros("antialiasing maxpool_depth maxpool_zero_nonmax"), idle="pad"
    ),
    "route": SectionKind("route", _route, links="layers"),
    "shortcut": SectionKind(
        "shortcut",
        _shortcut,
        "linear",
        "from",
        {"weights_type": "none", "alpha": 1, "beta": 1},
        idle="weights_normalization",
    ),
    "sam": SectionKind("sam", _product, "linear", "from"),
    "scale_channels": SectionKind("scale_channels", _product, "linear", "from", idle="scale_wh"),
    "upsample": SectionKind("upsample", _upsample),
    "avgpool": SectionKind("avgpool", lambda _, inputs: (n.GlobalAverage(), Size(inputs[0].size.channels, 1, 1))),
    "softmax": SectionKind("softmax", _softmax, fixed={"groups": 1, "temperature": 1, "spatial": 0, "tree": None}),
    "dropout": SectionKind("dropout", _unchanged, idle="dropblock dropblock_size_abs dropblock_size_rel probability"),
    "cost": SectionKind("cost", _unchanged, idle="noobj ratio scale thresh type"),
    "yolo": SectionKind(
        "yolo",
        _yolo,
        fixed={"embedding_layer": None},
        idle="beta_nms cls_normalizer counters_per_class delta_normalizer focal_loss ignore_thresh iou_loss "
        "iou_normalizer iou_thresh iou_thresh_kind jitter label_smooth_eps map max max_delta nms_kind obj_normalizer "
        "nms_threshold objectness_smooth random resize show_details thresh truth_thresh uc_normalizer "
        "dets_for_show dets_for_track sim_thresh track_ciou_norm track_history_size",
    ),
}
