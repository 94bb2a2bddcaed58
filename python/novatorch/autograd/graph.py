"""What a tensor's `grad_fn` shows of the recorded graph: the name of the step that made it."""

import functools


class Node:
    """A step of the recorded graph. Its class is named for the op, such as AddBackward0."""

    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


@functools.cache
def node_named(name: str) -> Node:
    if "Backward" not in name:
        name = "".join(word.capitalize() for word in name.split("_")) + "Backward0"
    node: Node = type(name, (Node,), {})()
    return node
