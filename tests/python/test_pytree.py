"""Trees of containers, against PyTorch's."""

import collections
import dataclasses

import pytest

from novatorch.utils import _pytree as pytree

Point = collections.namedtuple("Point", "x y")


class Unregistered(dict):
    pass


TREES = [
    3,
    {"b": [1, (2, None)], "a": "text", "empty": ()},
    collections.OrderedDict(p=Point(1, [2])),
    collections.defaultdict(list, k=collections.deque([1, 2], 5)),
    [Unregistered(a=1)],
]


@pytest.mark.parametrize("tree", TREES, ids=str)
def test_leaves_and_paths_are_those_of_pytorch(torch, tree):
    def paths(module):
        return [(module.keystr(path), leaf) for path, leaf in module.tree_leaves_with_path(tree)]

    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == torch.utils._pytree.tree_leaves(tree)
    assert repr(pytree.tree_unflatten(leaves, spec)) == repr(tree)
    assert paths(pytree) == paths(torch.utils._pytree)
    assert [pytree.key_get(tree, path) for path, _ in pytree.tree_leaves_with_path(tree)] == leaves


def test_a_structure_is_written_as_pytorch_writes_it(torch):
    text = torch.utils._pytree.treespec_dumps(torch.utils._pytree.tree_structure(TREES[1]))
    assert pytree.treespec_dumps(pytree.tree_structure(TREES[1])) == text
    assert pytree.treespec_loads(text) == pytree.tree_structure(TREES[1])


def test_registered_classes_are_containers():
    @dataclasses.dataclass
    class Output:
        loss: object
        logits: object = None

    class Box:
        def __init__(self, item):
            self.item = item

    pytree.register_dataclass(Output)
    pytree.register_pytree_node(Box, lambda box: ([box.item], None), lambda items, _: Box(*items))
    assert pytree.tree_map_only(int, str, Box(Output([1, 2.0]))).item == Output(["1", 2.0])
    with pytest.raises(ValueError, match="already registered"):
        pytree.register_dataclass(Output)


def test_other_trees_must_match_down_to_the_leaves_of_the_first():
    pairs = pytree.tree_map(lambda *parts: parts, {"a": 1, "b": 2}, {"b": [3], "a": 4})
    assert pairs == {"a": (1, 4), "b": (2, [3])}
    for other in (1, 2), [1], {"a": 1}:
        with pytest.raises(ValueError, match="does not match"):
            pytree.tree_map(max, [1, 2], other)
