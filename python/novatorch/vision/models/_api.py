"""The published weights of weights.csv, and the functions that build a model with them."""

from __future__ import annotations

import csv
import dataclasses
import enum
import fnmatch
import tomllib
from collections.abc import Callable, Iterable
from functools import partial
from importlib import resources
from types import ModuleType
from typing import Any

from novatorch import hub, nn

from ..transforms import InterpolationMode, _presets

SERVER = "https://download.pytorch.org/models/"
Builder = Callable[..., Any]

_files = resources.files(__package__)
_TABLE = list(csv.DictReader((_files / "weights.csv").read_text("utf-8").splitlines()))
_NAMES = tomllib.loads((_files / "categories.toml").read_text("utf-8"))
# By how the name of a version starts: its package, what it was scored on, and its preprocessing.
_TASKS = {
    "IMAGENET1K": ("", "ImageNet-1K", _presets.ImageClassification),
    "COCO_WITH_VOC": (".segmentation", "COCO-val2017-VOC-labels", _presets.SemanticSegmentation),
    "COCO": (".detection", "COCO-val2017", _presets.ObjectDetection),
}
_builders: dict[str, Builder] = {}
_choices: dict[Builder, Any] = {}


@dataclasses.dataclass(eq=False)
class Weights:
    """A file, a maker of its preprocessing, and facts such as "categories" and "num_params"."""

    url: str
    transforms: Callable[..., Any]
    meta: dict[str, Any] = dataclasses.field(repr=False)


class WeightsEnum(enum.Enum):
    """The published weights of one model. A value is a `Weights`, whose fields a member shares."""

    _value_: Weights

    @property
    def url(self) -> str:
        return self._value_.url

    @property
    def transforms(self) -> Callable[..., Any]:
        return self._value_.transforms

    @property
    def meta(self) -> dict[str, Any]:
        return self._value_.meta

    @classmethod
    def verify(cls, obj: Any) -> Any:
        """A member, from itself or its name. None stays None."""
        name = obj.removeprefix(f"{cls.__name__}.") if isinstance(obj, str) else ""
        member = cls.__members__.get(name, obj)
        if member is not None and not isinstance(member, cls):
            raise ValueError(
                f"got weights={obj!r}; pass one of {cls.__name__}: {[*cls.__members__]}"
            )
        return member

    def get_state_dict(self, progress: bool = True, check_hash: bool = True, **options: Any) -> Any:
        """From the cache, or else the server."""
        return hub.load_state_dict_from_url(
            self.url, progress=progress, check_hash=check_hash, **options
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return getattr, (type(self), self.name)


def _task_of(row: dict[str, str]) -> tuple[str, str, Any]:
    return next(task for start, task in _TASKS.items() if row["version"].startswith(start))


def _weights_of(row: dict[str, str]) -> Weights:
    _, benchmark, preset = _task_of(row)
    options: dict[str, Any] = {
        f"{key}_size": int(row[key]) for key in ("resize", "crop") if row[key]
    }
    options |= {key: [*map(float, row[key].split())] for key in ("mean", "std") if row[key]}
    if row["interpolation"]:
        options["interpolation"] = InterpolationMode(row["interpolation"])
    scores = (score.split("=") for score in row["metrics"].split())
    meta = {
        "categories": _NAMES.get(row["categories"]),
        "min_size": (int(row["min_size"]),) * 2,
        "num_params": int(row["num_params"]),
        "_metrics": {benchmark: {name: float(value) for name, value in scores}},
    }
    if keypoints := _NAMES.get(f"{row['categories']}_keypoints"):
        meta["keypoint_names"] = keypoints
    return Weights(SERVER + row["file"], partial(preset, **options), meta)


def require(options: dict[str, Any], name: str, value: Any) -> None:
    """Sets an option that the weights decide."""
    if options.get(name) not in (None, value):
        raise ValueError(
            f"got {name}={options[name]}, but the weights have {name}={value}; "
            "load them first, and then replace the layers that should differ"
        )
    options[name] = value


def loaded(model: Any, weights: WeightsEnum | None, progress: bool) -> Any:
    if weights is not None:
        model.load_state_dict(weights.get_state_dict(progress))
    return model


def published(name: str, make: Builder, loads: bool = False) -> tuple[Builder, Any]:
    """A model's function and its enum of weights, from the rows of this name.

    `make` takes the model's options. If it `loads` the weights, they and `progress` come first.
    """
    rows = [row for row in _TABLE if row["model"] == name]
    members = {row["version"]: _weights_of(row) for row in rows}
    members["DEFAULT"] = next(members[row["version"]] for row in rows if row["default"])
    package, define = f"{__package__}{_task_of(rows[0])[0]}", WeightsEnum
    choices: Any = define(f"{name}_Weights", members, module=package)  # type: ignore[call-arg]

    def build(
        pretrained: bool = False, progress: bool = True, *, weights: Any = None, **options: Any
    ) -> Any:
        if weights is True or (pretrained and weights is None):
            weights = next(version for version in members if version.endswith("_V1"))
        weights = choices.verify(weights or None)
        if weights is not None and weights.meta["categories"]:
            require(options, "num_classes", len(weights.meta["categories"]))
        if loads:
            return make(weights, progress, **options)
        return loaded(make(**options), weights, progress)

    build.__name__ = build.__qualname__ = name.lower()
    build.__module__ = package
    build.__doc__ = f"{name}, with random weights or with `weights`, one of {name}_Weights."
    _choices[register_model()(build)] = choices
    return build, choices


def published_in(package: str) -> dict[str, Any]:
    """The functions and enums that a package offers, by name."""
    both = (thing for pair in _choices.items() for thing in pair)
    return {thing.__name__: thing for thing in both if thing.__module__ == package}


def register_model(name: str | None = None) -> Callable[[Builder], Builder]:
    """A decorator that offers a function to `get_model`."""

    def register(builder: Builder) -> Builder:
        if _builders.setdefault(name or builder.__name__, builder) is not builder:
            raise ValueError(f"register_model: {name or builder.__name__!r} is taken")
        return builder

    return register


def list_models(
    module: ModuleType | None = None,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
) -> list[str]:
    """The names of all models, or of one package's. The filters are patterns such as "resnet*"."""

    def matches(name: str, patterns: str | Iterable[str]) -> bool:
        listed = [patterns] if isinstance(patterns, str) else patterns
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in listed)

    return sorted(
        name
        for name, builder in _builders.items()
        if module is None or builder.__module__ == module.__name__
        if matches(name, include or "*") and not matches(name, exclude or ())
    )


def get_model_builder(name: str) -> Builder:
    """The function of this name."""
    if name.lower() not in _builders:
        raise ValueError(f"there is no model {name!r}; list_models() names them all")
    return _builders[name.lower()]


def get_model(name: str, **config: Any) -> nn.Module:
    """Builds the model of this name."""
    model: nn.Module = get_model_builder(name)(**config)
    return model


def get_model_weights(name: str | Builder) -> Any:
    """The enum of a model's weights, from its name or its function."""
    builder = get_model_builder(name) if isinstance(name, str) else name
    if builder not in _choices:
        raise ValueError(f"get_model_weights: {name!r} has no published weights")
    return _choices[builder]


def get_weight(name: str) -> Any:
    """One member, from a name such as "ResNet50_Weights.IMAGENET1K_V2"."""
    for choices in _choices.values():
        if name.startswith(f"{choices.__name__}."):
            return choices.verify(name)
    raise ValueError(f"get_weight: got {name!r}; pass a name such as 'ResNet50_Weights.DEFAULT'")


def backbone_weights(options: dict[str, Any], weights: Any, default: str | None) -> Any:
    """Takes `weights_backbone` out of the options. A whole model's weights hold their own."""
    chosen = options.pop(
        "weights_backbone", default if options.pop("pretrained_backbone", True) else None
    )
    return chosen if weights is None else None
