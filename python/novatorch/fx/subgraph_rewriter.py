"""Replaces each occurrence of one traced function in a graph by another."""

from __future__ import annotations

from typing import Any, NamedTuple

from novatorch.fx._symbolic_trace import symbolic_trace
from novatorch.fx.graph_module import GraphModule
from novatorch.fx.node import Node, leaves_of


class Match(NamedTuple):
    anchor: Node
    nodes_map: dict[Node, Any]  # from the pattern's nodes


def _matches(wanted: Any, found: Any, pairs: dict[Node, Any]) -> bool:
    """Extends `pairs`. An input of the pattern matches anything, but always the same thing."""
    if isinstance(wanted, Node):
        if wanted in pairs:
            return pairs[wanted] == found
        pairs[wanted] = found
        return wanted.op == "placeholder" or (
            isinstance(found, Node)
            and (wanted.op, wanted.target) == (found.op, found.target)
            and _matches((wanted.args, wanted.kwargs), (found.args, found.kwargs), pairs)
        )
    if isinstance(wanted, dict):
        alike = isinstance(found, dict) and wanted.keys() == found.keys()
        return alike and all(_matches(wanted[key], found[key], pairs) for key in wanted)
    if isinstance(wanted, tuple | list):
        alike = isinstance(found, tuple | list) and len(wanted) == len(found)
        return alike and all(_matches(a, b, pairs) for a, b in zip(wanted, found, strict=True))
    return not isinstance(found, Node) and wanted == found


def replace_pattern(gm: GraphModule, pattern: Any, replacement: Any) -> list[Match]:
    """Both take the same inputs and return one value. Of occurrences that overlap the first is
    replaced, and one whose inner values are used elsewhere stays."""
    old, new = (
        f if isinstance(f, GraphModule) else symbolic_trace(f) for f in (pattern, replacement)
    )
    old_inputs, new_inputs = (module.graph.find_nodes(op="placeholder") for module in (old, new))
    anchor = old.graph.output_node().args[0]
    if not isinstance(anchor, Node) or anchor.op == "placeholder":
        raise NotImplementedError("replace_pattern: the pattern must return one computed value")
    if len(old_inputs) != len(new_inputs) or not all(node.users for node in old_inputs):
        raise ValueError("replace_pattern: both must take the same inputs, and the pattern use all")
    if any(node.op in ("get_attr", "call_module") for m in (old, new) for node in m.graph.nodes):
        raise NotImplementedError("replace_pattern: pass functions that hold no tensors or layers")
    matches: list[Match] = []
    inserted: set[Node] = set()
    for node in list(gm.graph.nodes):
        pairs: dict[Node, Any] = {}
        if node._erased or not _matches(anchor, node, pairs):
            continue
        inner = {found for wanted, found in pairs.items() if wanted.op != "placeholder"}
        inputs = [pairs[wanted] for wanted in old_inputs]
        escapes = any(user not in inner for found in inner - {node} for user in found.users)
        if escapes or inner & {*inserted, *(x for x in leaves_of(inputs) if isinstance(x, Node))}:
            continue
        copies = dict(zip(new_inputs, inputs, strict=True))
        with gm.graph.inserting_before(node):
            node.replace_all_uses_with(gm.graph.graph_copy(new.graph, copies))
        inserted.update(made for source, made in copies.items() if source.op != "placeholder")
        while inner:
            unused = next(found for found in inner if not found.users)
            gm.graph.erase_node(unused)
            inner.remove(unused)
        matches.append(Match(anchor, pairs))
    gm.recompile()
    return matches
