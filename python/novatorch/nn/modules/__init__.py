"""One file for each family of layers. Each lists its own in `__all__`."""

# ruff: noqa: F403
from novatorch._compat.paths import also_import_as as _also_import_as
from novatorch.nn.modules import fold
from novatorch.nn.modules.activation import *
from novatorch.nn.modules.adaptive import *
from novatorch.nn.modules.attention import *
from novatorch.nn.modules.batchnorm import *
from novatorch.nn.modules.blocks import *
from novatorch.nn.modules.container import *
from novatorch.nn.modules.conv import *
from novatorch.nn.modules.distance import *
from novatorch.nn.modules.dropout import *
from novatorch.nn.modules.flatten import *
from novatorch.nn.modules.fold import *
from novatorch.nn.modules.instancenorm import *
from novatorch.nn.modules.lazy import *
from novatorch.nn.modules.likelihood import *
from novatorch.nn.modules.linear import *
from novatorch.nn.modules.linear_cross_entropy import *
from novatorch.nn.modules.loss import *
from novatorch.nn.modules.module import *
from novatorch.nn.modules.normalization import *
from novatorch.nn.modules.padding import *
from novatorch.nn.modules.pooling import *
from novatorch.nn.modules.rnn import *
from novatorch.nn.modules.sparse import *
from novatorch.nn.modules.transformer import *
from novatorch.nn.modules.upsampling import *

# Only the classes go on to `nn` and the top level, where files such as `utils` would hide others.
# Type checkers cannot read a computed list, and without one they find the same classes.
globals()["__all__"] = [name for name in dir() if name[0].isupper()]

_also_import_as(fold, __name__, "channelshuffle", "pixelshuffle")
