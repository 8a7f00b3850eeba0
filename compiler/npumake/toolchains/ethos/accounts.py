"""Says where Vela put each layer: on the CPU if any of its operators is left beside the NPU's command stream."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from npumake.graph.entry_points import Device
from npumake.graph.mblt import LayerAccount
from npumake.graph.model import Node
from npumake.quantize.per_tensor.graph import PerTensorGraph
from npumake.toolchains.qdq.accounts import accounts_by_source
from npumake.toolchains.tflite.writer import TfliteModel


def layer_accounts(
    body: PerTensorGraph, model: TfliteModel, left: Iterable[str], refusals: Mapping[str, str]
) -> dict[str, LayerAccount]:
    """`left` names the results of the operators that remain. A layer with no operator counts with the one before."""
    steps, fallen = {model.names[step.result]: step for step in model.steps}, dict[str, str]()
    for name in (each for each in left if each in steps):
        if name in refusals or steps[name].source not in fallen:
            fallen[steps[name].source] = refusals.get(name, f"Vela left its {steps[name].operator.op} to the CPU")
    written, accounts = {step.source for step in model.steps}, dict[Node, LayerAccount]()
    for node in body.graph.nodes:
        source, account = body.sources[node.name], LayerAccount(Device.NPU, f"int{body.bits(node)}")
        before = [accounts[parent] for parent in body.graph.parents(node)]
        if source in fallen:
            account = replace(account, device=Device.CPU, why=fallen[source])
        elif source not in written and before:
            account = replace(account, device=before[0].device, why=before[0].why)
        accounts[node] = account
    return accounts_by_source(body, accounts)
