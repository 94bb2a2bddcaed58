"""A module whose `forward` is generated from a graph."""

from __future__ import annotations

import copy
import linecache
from typing import Any, Self

from novatorch import Tensor, nn
from novatorch.fx.graph import Graph

_NAMING_OPS = "get_attr", "call_module"


class GraphModule(nn.Module):
    """It shares the layers and tensors that the graph names with `root`, a module or a dict."""

    _base: type[GraphModule]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Each has a class of its own, which holds its `forward`.

        Libraries that replace `forward` recognise such a class by PyTorch's name for it.
        """
        base = vars(cls).get("_base", cls)
        members = {"_base": base, "__qualname__": "GraphModuleImpl"}
        return super().__new__(type(base.__name__, (base,), members))

    def __init__(
        self, root: nn.Module | dict[str, Any], graph: Graph, class_name: str = "GraphModule"
    ) -> None:
        super().__init__()
        type(self).__name__ = class_name
        self.training = getattr(root, "training", True)
        self.meta: dict[str, Any] = {}
        self._adopt(root, graph)
        self.graph = graph

    def _adopt(self, root: nn.Module | dict[str, Any], graph: Graph) -> None:
        """Takes what the graph names from `root`."""
        for path in dict.fromkeys(n.target for n in graph.nodes if n.op in _NAMING_OPS):
            parent, _, name = path.rpartition(".")
            source = root if isinstance(root, dict) else root.get_submodule(parent)
            if isinstance(source, dict) and path not in source:
                raise RuntimeError(f"GraphModule: the graph names {path}, which root lacks")
            value = source[path] if isinstance(source, dict) else getattr(source, name)
            owner = self._holder_at(parent)
            if getattr(owner, name, None) is value:
                continue
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                is_transient = name in getattr(source, "_non_persistent_buffers_set", ())
                owner.register_buffer(name, value, persistent=not is_transient)
            else:
                setattr(owner, name, value)

    def _holder_at(self, path: str) -> nn.Module:
        """Empty modules are made on the way."""
        owner: nn.Module = self
        for part in filter(None, path.split(".")):
            if not hasattr(owner, part):
                owner.add_module(part, nn.Module().train(self.training))
            owner = getattr(owner, part)
        return owner

    @property
    def graph(self) -> Graph:
        """Assigning one recompiles."""
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        self._graph, graph.owning_module = graph, self
        self.recompile()

    @property
    def code(self) -> str:
        """The source of `forward`."""
        return self._code

    def recompile(self) -> Any:
        """Generates `forward` anew, after the graph has been edited."""
        code = self._graph.python_code()
        self._code, file = code.src, f"<fx {hash(code.src):x}>"
        linecache.cache[file] = len(code.src), None, code.src.splitlines(True), file  # tracebacks
        namespace = dict(code.globals)
        exec(compile(code.src, file, "exec"), namespace)
        type(self).forward = namespace["forward"]
        return code

    def add_submodule(self, target: str, m: nn.Module) -> bool:
        """False if something on the path is not a module."""
        parent, _, name = target.rpartition(".")
        try:
            self._holder_at(parent).add_module(name, m)
        except AttributeError:
            return False
        return True

    def delete_submodule(self, target: str) -> bool:
        """False if there is no module at that path."""
        try:
            self.get_submodule(target)
        except AttributeError:
            return False
        parent, _, name = target.rpartition(".")
        delattr(self.get_submodule(parent), name)
        return True

    def delete_all_unused_submodules(self) -> None:
        """Keeps those that the graph names, their parents and their children."""
        named = {f"{node.target}." for node in self.graph.nodes if node.op in _NAMING_OPS}
        for path, _ in list(self.named_modules(remove_duplicate=False))[1:]:
            if not any(f"{path}.".startswith(n) or n.startswith(f"{path}.") for n in named):
                self.delete_submodule(path)

    def print_readable(self, print_output: bool = True) -> str:
        """Prints and returns the code, with the shapes that are known."""
        text = self.graph.python_code(verbose=True).src
        if print_output:
            print(text)
        return text

    def __str__(self) -> str:
        return f"{super().__str__()}\n\n{self.code}"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _rebuild, (type(self)._base, type(self).__name__, self.__getstate__())

    def __deepcopy__(self, memo: dict[int, Any]) -> GraphModule:
        function, arguments = self.__reduce_ex__(None)
        return function(*copy.deepcopy(arguments, memo))

    def __copy__(self) -> GraphModule:
        state = {name: copy.copy(value) for name, value in self.__getstate__().items()}
        return _rebuild(type(self)._base, type(self).__name__, state)


def _rebuild(base: type[GraphModule], class_name: str, state: dict[str, Any]) -> GraphModule:
    module = base.__new__(base)
    type(module).__name__ = class_name
    module.__setstate__(state)
    module.graph = module._graph
    return module
