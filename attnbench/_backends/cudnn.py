"""cuDNN's attention, through the graph API of its frontend."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import TYPE_CHECKING, Any

from attnbench._backends._base import Backend, Call, Inputs, Unavailable
from attnbench._model.case import Case
from attnbench._model.toolchain import Platform

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench._backends._cudnn import Attention

# The frontend opens each of these. From this release on it can be told which, and before, it fails if two load.
_RUNTIMES = ("libcudart.so.12", "libcudart.so.13")
_TAKES_RUNTIME_NAME = (1, 25)


class Cudnn(Backend):
    min_sm = 80
    # cuDNN is asked about each case.
    features = ("gqa", "cross", "bottom_right", "top_left", "window", "bias", "dropout", "varlen", "strided")
    head_dims = range(8, 257, 8)
    layout = "bshd"
    package = "cudnn"
    compile_seconds = 0.7

    def load(self, platform: Platform) -> str:
        import torch

        torch.backends.cudnn.version()  # loads torch's cuDNN, so that the frontend finds that one
        runtime = f"libcudart.so.{str(torch.version.cuda).partition('.')[0]}"
        os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", runtime)
        import cudnn

        release = tuple(map(int, cudnn.__version__.split(".")[:2]))
        if release < _TAKES_RUNTIME_NAME and all(map(_is_loadable, _RUNTIMES)):
            raise Unavailable(
                f"cuDNN's frontend {cudnn.__version__} refuses a machine with both {' and '.join(_RUNTIMES)}. "
                "Take the unused one off the library path, "
                "or with cuDNN 9.22 or later use ENV+nvidia-cudnn-frontend==1.26.0"
            )
        self._handle = cudnn.create_handle()
        self._built: dict[Case, Attention] = {}
        return f"{cudnn.__version__} on cuDNN {cudnn.backend_version_string()}"

    def bind(self, case: Case, inputs: Inputs) -> Call:
        from attnbench._backends._cudnn import Attention

        if case not in self._built:
            self._built[case] = Attention(case, inputs, self._handle)
        return functools.partial(self._built[case], inputs)

    def natural_lse(self, case: Case, lse: Any) -> Tensor:
        return lse.squeeze(-1)

    def kernel_name(self, case: Case) -> str:
        return " + ".join(f"{name} {self._built[case].graphs[name].engine}" for name in case.mode.split("_"))


def _is_loadable(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


BACKEND = Cudnn
