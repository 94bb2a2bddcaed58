"""The `novatorch` command with a tiny model, and with a mishap after a given step.

python small_training.py SIGTERM@7 train ...      or full@7, for a disk that is full from then on
"""

import os
import signal
import sys
from dataclasses import replace

from novatorch.cli import main
from novatorch.cli.train import loop, recipe
from novatorch.cli.train.trainer import Trainer

KILLED = 9 if sys.platform == "win32" else -9  # the exit status after SIGKILL
STORY = "".join(
    f"{number} \N{MULTIPLICATION SIGN} {number} = {number * number}\n" for number in range(80)
)


def make_small(assign, width=32):
    sizes = {"max_seq_len": 16, "d_model": width, "num_heads": 2, "num_layers": 1}
    model = replace(recipe._ON_CPU.model, dropout=0.1, **sizes)
    for name in "_ON_CPU", "_ON_GPU":
        assign(recipe, name, replace(recipe._ON_CPU, model=model, batch=8, lr=1e-2))
    assign(loop, "SAVING_SHARE", 0)  # so that the clock does not decide what is saved


def happen(mishap):
    if mishap == "full":
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
    elif mishap == "SIGKILL":
        os.kill(os.getpid(), abs(KILLED))
    elif os.environ.get("RANK", "1") == "1":
        signal.raise_signal(getattr(signal, mishap))


def arrange(mishap, at):
    step = Trainer.step

    def step_with_mishap(self):
        loss = step(self)
        if self.steps_done == at:
            happen(mishap)
        return loss

    Trainer.step = step_with_mishap
    if at == 0:
        happen(mishap)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    make_small(setattr)
    mishap, _, at = sys.argv[1].partition("@")
    arrange(mishap, int(at or -1))
    sys.exit(main(sys.argv[2:]))
