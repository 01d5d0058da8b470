"""Files from before messages were typed. Their sentences are read here, and nowhere else."""

from __future__ import annotations

import functools
import re

from attnbench._model.message import Message, Template
from attnbench._model.wording import Call, Cause, Note, Reason

# As attnbench 0.1 worded them, in the order in which they are tried. These never change: stored runs hold them, and
# known-failure files quote them.
_SENTENCES: dict[Template, str] = {
    Note.CELLS_LOST: (
        "not run: {lost} of a job's {cells} cell(s), and the others may lack rounds: {reason}. --resume runs them."
    ),
    Note.NOT_TIMED: "not timed: {reason}",
    Reason.JOB_LOST: "not run: {reason}",
    Reason.BUILD_FAILED: "its build failed: {reason}",
    Reason.NEEDS_GPU: "it needs a real GPU: {reason}",
    Reason.CAUGHT: "the host code caught: {reason}",
    Reason.OTHER_PATH: "the host code takes another path",
    Reason.IN_INTERPRETER: "in the interpreter: {reason}",
    Reason.AFTER_TRIAL_LAUNCH: (
        "only after the autotuner's trial launch, which needs reset_to_zero or restore_value: {reason}"
    ),
    Reason.ON_OTHER_CONFIG: "with another autotune config ({configs}): {reason}",
    Reason.ON_CALL: "on {call}, {reason}",
    Reason.IN_CALL: "in {call}, {reason}",
    Reason.WHEN: "{call}, {reason}",
    Reason.INACCURATE: "{tensor} is wrong: error {error}, bound {bound}; worst at {where}",
    Reason.INACCURATE_ROWS: "{tensor} is wrong in some rows: error {error}, bound {bound} at {where}",
    Reason.UNWRITTEN: "{tensor} is unwritten or not finite in {rows} rows, first at {where}",
    Reason.OVERFLOWS: "{tensor} overflows on logits above 100: it is not finite in {rows} rows, first at {where}",
    Reason.UNDERFLOWS: "{tensor} is not finite on logits below -100 in {rows} rows, first at {where}",
    Reason.NOT_FINITE_IN_CALL: "{tensor} of {call} is not finite in {rows} rows, first at {where}",
    Reason.NOT_FINITE_WHEN: "{tensor} is not finite, {call}, in {rows} rows, first at {where}",
    Reason.STALE: "{tensor} is stale: it did not change when {changed} did",
    Reason.OVERWRITTEN: "the input {tensor} was overwritten",
    Reason.NO_TENSOR: "{tensor} is {found}, not a tensor",
    Reason.OTHER_SHAPE: "{tensor} has the shape {found}, not {expected}",
    Reason.OTHER_DTYPE: "out is {found}, not {expected}",
    Reason.DROPOUT_RATE: "dropout drops {share} of the weights, not {rate}",
    Reason.DROPOUT_CORRELATED: "the dropout mask is not independent {between}",
    Reason.DROPOUT_REPEATS: "the dropout mask is the same in every call: it must draw on torch's generator",
    Reason.TIMED_OUT: "no answer for {seconds} s during {stage}; if it is only slow, raise --timeout",
    Reason.KILLED: "killed by SIGKILL, which the system sends when it runs out of memory",
    Reason.FORK_SERVER_LOST: "the loss of its parent process",
    Reason.DIED_IN_TRITON: "{how} in Triton's {part}",
    Reason.DIED_SAYING: "{how}: {reason}",
    Reason.DIED: "{how}",
}
_CALLS: dict[Template, str] = {
    Call.FIRST: "the first call",
    Call.REPEATED: "a repeated call",
    Call.TIMED: "the timed call",
    Call.LARGE_LOGITS: "logits above 100",
    Call.LOW_LOGITS: "logits below -100",
    Call.STRIDED_DOUT: "with a strided dout after a dense one",
    Call.OTHER_LAYER: "with another layer's forward pass before the backward pass",
}
# The others are only quoted: nothing is decided by the type of a stored one.
_QUOTABLE: dict[Template, str] = {
    **_SENTENCES,
    **_CALLS,
    Reason.NOT_INSTALLED: "{package} is not installed",
    Reason.NOT_IN_XFORMERS: "{reason}, and xformers has no copy of its own",
    Reason.NO_DTYPE: "no {dtype}",
    Reason.NO_HEAD_DIM: "no head size {head_dim}",
    Reason.NO_BACKWARD: "no backward pass",
    Reason.NO_GRAD_FN: "no backward pass: the output has no grad_fn",
    Reason.NOT_CLAIMED: "does not claim {features}",
    Reason.NOT_IMPLEMENTED: "the kernel raised NotImplementedError",
    Reason.LOCATED: "{reason} ({location})",
    Reason.OUTCOME: "{status}: {reason}",
    Cause.ERROR_GREW: "the error of {tensor} grew from {was} to {now}",
    Cause.MEMORY_GREW: "peak memory {was} -> {now}",
    Cause.TIME_MOVED: "{was} -> {now}, {change}",
    Cause.NO_TENSOR_CORES: "no longer uses tensor cores ({instruction} {was} -> 0)",
    Cause.SLOWER_TENSOR_CORES: "fell back from {instruction} to the slower {slower} instructions",
    Cause.NO_PIPELINING: "loads are no longer pipelined (asynchronous copies {was} -> 0)",
    Cause.LESS_PIPELINING: "some loads are no longer pipelined (blocking loads in loops {was} -> {now})",
    Cause.NO_VECTORISING: "loads are no longer vectorised (scalar loads {was} -> {now})",
    Cause.SERIALISED: "ptxas now serialises its wgmma instructions",
    Cause.SPILLS_GREW: "register spills grew from {was} to {now} bytes",
    Cause.FELL_BACK: "{kernel}: no longer launched, as {reason}",
    Cause.NOT_LAUNCHED: "{kernel}: no longer launched",
    Cause.IN_RETUNED_KERNEL: "{kernel}: {reason} (with another autotune config)",
    Cause.IN_KERNEL: "{kernel}: {reason}",
}
# What keeps another program's sentence from being taken for one of ours.
_VALUES = {
    "how": r"SIG[A-Z0-9]+|signal \d+|exit code \d+",
    "tensor": "out|lse|d?[qkv]|dout|bias",
    "call": "|".join(_CALLS.values()),
}


@functools.lru_cache(maxsize=1 << 12)
def typed(sentence: str) -> Message:
    """It keeps its words."""
    for template, pattern in _patterns().items():
        if match := pattern.fullmatch(sentence):
            values = {
                name: typed(value) if name in ("reason", "call") else value for name, value in match.groupdict().items()
            }
            return Message(sentence, template, values)
    return Message(sentence)


def first_wording(message: Message) -> str:
    """What a known-failure file may quote, whatever the wording is now."""
    if not message.template:
        return message
    values = {name: first_wording(message.part(name)) for name in message.values}
    return _QUOTABLE.get(message.template, message.template.value).format_map(values)


@functools.cache
def _patterns() -> dict[Template, re.Pattern[str]]:
    def group(name: re.Match[str]) -> str:
        return f"(?P<{name[1]}>{_VALUES.get(name[1], '.*?')})"

    return {
        each: re.compile(re.sub(r"\\{(\w+)\\}", group, re.escape(text))) for each, text in (_SENTENCES | _CALLS).items()
    }
