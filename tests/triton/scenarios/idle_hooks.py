"""Which proof notices each hook doing nothing, as it would if Triton kept the name and stopped calling it."""

import functools
import importlib
import itertools
import os
import sys
from pathlib import Path

from harness import main

from attnbench._triton import hooks
from attnbench._triton.proofs import Group
from attnbench._worker import proving

real_wrap, real_wrap_internal = hooks.wrap, hooks.wrap_internal


def leave_out(number):
    """The hook of that number among those into Triton, counted by where each is installed. Its name goes to a file."""
    seen = []

    def wrap(real, owner, name, wrapper):
        caller = sys._getframe(1)
        module = caller.f_globals["__name__"].rpartition(".")[2]
        title = f"{module}.{caller.f_code.co_name}: {owner.__name__.rpartition('.')[2]}.{name}"
        if module != "torch_api":
            seen.extend({title} - set(seen))
            if seen.index(title) == number:
                Path("left out").write_text(title)
                return lambda: None
        return real(owner, name, wrapper)

    hooks.wrap = importlib.import_module("attnbench._triton.inspection.recorder").wrap = functools.partial(
        wrap, real_wrap
    )
    hooks.wrap_internal = functools.partial(wrap, real_wrap_internal)


def sweep(group):
    os.environ["TRITON_CACHE_DIR"] = str(Path("cache").absolute())
    noticed = {}
    for number in itertools.count():
        Path("left out").unlink(missing_ok=True)
        leave_out(number)
        try:
            proving._prove(group, "sm90")
            hook = None
        except hooks.UnknownTriton as error:
            hook = error.hook
        if not Path("left out").exists():
            return noticed | {"nothing": hook}
        noticed[Path("left out").read_text()] = hook
    return None


def compiler():
    return sweep(Group.COMPILER)


def interpreter():
    return sweep(Group.INTERPRETER)


main(compiler, interpreter)
