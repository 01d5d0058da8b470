"""The answers of a kernel file's own `reference`, and the sizes that errors are then measured against."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from attnbench._backends._base import Output
from attnbench._model.protocol import Failed, Failure
from attnbench._model.result import Status
from attnbench._model.wording import Reason
from attnbench._worker import process
from attnbench._worker.trial import Tensors, Trial


def answers(trial: Trial) -> Tensors:
    """For the inputs that `trial` now holds, in fp32 so that plain code rounds next to nothing."""
    process.enter_stage("computing the kernel file's reference")
    case, inputs = trial.case, trial.inputs
    leaves = {name: _widened(trial.tensors[name]).requires_grad_(case.backward) for name in "qkv"}
    own = {
        name: _widened(each) if each.is_floating_point() else each.clone() for name, each in inputs.of_variants.items()
    }
    output: Output = trial.backend.reference(case, replace(inputs, **leaves, bias=own.get("bias"), of_variants=own))
    shape = case.shape_of("out")
    _require_shape("out", output.out, shape)
    found = {"out": output.out}
    if output.lse is not None:
        _require_shape("lse", output.lse, shape[:3])
        found["lse"] = output.lse
    if case.backward:
        if output.out.grad_fn is None:
            raise Failed(Failure(Status.UNSUPPORTED, Reason.REFERENCE_NO_GRAD_FN()))
        dout = trial.tensors["dout"].to(output.out.dtype)
        gradients = torch.autograd.grad(output.out, list(leaves.values()), dout, allow_unused=True)
        for (name, leaf), gradient in zip(leaves.items(), gradients, strict=True):
            found[f"d{name}"] = torch.zeros_like(leaf) if gradient is None else gradient
    return {name: tensor.detach() for name, tensor in found.items()}


def first_not_finite(found: Tensors, dtype: torch.dtype) -> str:
    """The name of an answer that no kernel could give in this type."""
    largest = torch.finfo(dtype if dtype.itemsize > 1 else torch.bfloat16).max
    return next((name for name, each in found.items() if name != "lse" and not (each.abs() <= largest).all()), "")


def terms(name: str, theirs: Tensors, ours: Tensors, our_terms: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Another formula's terms are unknown. Those of attention stand in, scaled as its output is to attention's."""
    scaled = our_terms * (theirs["out"].norm() / ours["out"].norm()).nan_to_num(1.0, 1.0)
    # A gradient may cancel in rows where attention's does not.
    usual = 0.0 if name == "out" else float(theirs[name].norm(dim=-1).square().mean().sqrt())
    underflow = torch.finfo(dtype).tiny * math.sqrt(theirs[name].shape[-1])
    return scaled.clamp_min(max(usual, underflow))


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(torch.float32, copy=True)


def _require_shape(name: str, value: object, shape: tuple[int, ...]) -> None:
    found = tuple(value.shape) if isinstance(value, torch.Tensor) else type(value).__name__
    if found != shape:
        raise Failed(Failure(Status.ERROR, Reason.REFERENCE_SHAPE(tensor=name, found=found, expected=shape)))
