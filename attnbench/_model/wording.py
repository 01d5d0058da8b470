"""The words of every reason, note and piece of evidence. Nothing reads them back, so any may be changed."""

from __future__ import annotations

import enum

from attnbench._model.message import Template


@enum.unique
class Reason(Template):
    """Why a cell failed or was skipped."""

    # Wrong results.
    INACCURATE = "{tensor} is wrong: error {error}, bound {bound}; worst at {where}"
    INACCURATE_ROWS = "{tensor} is wrong in some rows: error {error}, bound {bound} at {where}"
    UNWRITTEN = "{tensor} is unwritten or not finite in {rows} rows, first at {where}"
    NOT_FINITE_IN_CALL = "{tensor} of {call} is not finite in {rows} rows, first at {where}"
    NOT_FINITE_WHEN = "{tensor} is not finite, {call}, in {rows} rows, first at {where}"
    UNDERFLOWS = "{tensor} is not finite on logits below -100 in {rows} rows, first at {where}"
    OVERFLOWS = "{tensor} overflows on logits above 100: it is not finite in {rows} rows, first at {where}"
    STALE = "{tensor} is stale: it did not change when {changed} did"
    OVERWRITTEN = "the input {tensor} was overwritten"
    NO_TENSOR = "{tensor} is {found}, not a tensor"
    OTHER_SHAPE = "{tensor} has the shape {found}, not {expected}"
    OTHER_DTYPE = "out is {found}, not {expected}"
    DROPOUT_RATE = "dropout drops {share} of the weights, not {rate}"
    DROPOUT_CORRELATED = "the dropout mask is not independent {between}"
    DROPOUT_REPEATS = "the dropout mask is the same in every call: it must draw on torch's generator"

    # What else is known of a wrong result.
    MATCHES = "{reason}; it matches {mistake}"
    READS_UNUSED_SLOTS = "{reason}; it reads slots of the cache that hold no key, and is right only if they are finite"
    USES_UNUSED_SLOTS = "{reason}; it reads slots of the cache that hold no key, and is wrong even if they hold zeros"

    # A kernel file's own reference.
    REFERENCE_SHAPE = "the file's reference() gives {found} for {tensor}, not a tensor of the shape {expected}"
    REFERENCE_NOT_FINITE = (
        "the file's reference() gives a tensor that is not finite, {tensor}. A row with no keys has output 0, "
        "and a cache's unused slots hold NaN"
    )
    REFERENCE_NO_GRAD_FN = "no backward pass: the output of the file's reference() has no grad_fn"
    REFERENCE_NO_DROPOUT = "dropout cannot be checked against the file's reference()"

    # The call in which a result was wrong, where that was not the usual one.
    ON_CALL = "on {call}, {reason}"
    IN_CALL = "in {call}, {reason}"
    WHEN = "{call}, {reason}"
    ON_OTHER_CONFIG = "with another autotune config ({configs}): {reason}"
    ON_CONFIG = "with an autotune config ({configs}): {reason}"
    AFTER_TRIAL_LAUNCH = "only after the autotuner's trial launch, which needs reset_to_zero or restore_value: {reason}"
    SANITIZER_REPORTS = "{sanitizer} reports: {reason}"
    IN_INTERPRETER = "in the interpreter: {reason}"

    # The end of a process. `how` is a signal's name, or an exit code.
    TIMED_OUT = "no answer for {seconds} s during {stage}; if it is only slow, raise --timeout"
    KILLED = "killed by SIGKILL, which the system sends when it runs out of memory"
    FORK_SERVER_LOST = "the loss of its parent process"
    DIED_IN_TRITON = "{how} in Triton's {part}"
    DIED_SAYING = "{how}: {reason}"
    DIED = "{how}"

    BUILD_FAILED = "its build failed: {reason}"
    NOT_INSTALLED = "{package} is not installed"
    NOT_SELECTED = "the baseline did not select it"
    NEEDS_GPU = "it needs a real GPU: {reason}"
    JOB_LOST = "not run: {reason}"
    NOT_IN_XFORMERS = "{reason}, and xformers has no copy of its own"

    # What keeps Triton's interpreter from working.
    NO_NUMPY = "Triton's interpreter needs NumPy, which is not installed"
    NUMPY_FAILS = "the interpreter of Triton {triton} with NumPy {numpy} fails on a known kernel: {reason}"
    NUMPY_WRONG = "the interpreter of Triton {triton} with NumPy {numpy} computes a known kernel wrongly in {dtypes}"

    # Cases that a backend does not claim.
    NO_DTYPE = "no {dtype}"
    NO_HEAD_DIM = "no head size {head_dim}"
    NO_BACKWARD = "no backward pass"
    NO_GRAD_FN = "no backward pass: the output has no grad_fn"
    NOT_CLAIMED = "does not claim {features}"
    ONLY_PAGED = "it needs a page table, and this case has no pages"
    NOT_IMPLEMENTED = "the kernel raised NotImplementedError"

    NOT_LAUNCHED_AGAIN = "the host code goes round the autotuner after its first launch"
    CAUGHT = "the host code caught: {reason}"
    OTHER_PATH = "the host code takes another path"
    LOCATED = "{reason} ({location})"
    OUTCOME = "{status}: {reason}"


@enum.unique
class Fault(Template):
    """What the interpreter saw a kernel do. `first` and `second` are lines of its source."""

    FAR_LOAD = "a load far outside {tensor}"
    STRAY_STORE = "a store outside {tensor}"
    WRAPPED_OFFSET = "{reason}: its 32-bit offset overflows"
    OVERREAD = "a load reaches outside {tensor}"
    REACHES_RESULT = "{reason}, and that reaches the result: {outcome}"

    READ_RACE = (
        "a race on {tensor}: one program reads at {first} what another writes at {second}, with nothing to order them"
    )
    STORE_RACE = (
        "a race on {tensor}: two programs store different values, at {first} and {second}, with nothing to order them"
    )
    ADD_RACE = (
        "a race on {tensor}: one program adds at {first} where another stores at {second}, with nothing to order them"
    )

    NO_MULTIPLE = "tl.multiple_of promises a multiple of {size}, and the value is {where}"
    MISALIGNED = "tl.multiple_of promises an address aligned to {size} bytes, and it is at byte {where} of its tensor"
    NOT_CONSECUTIVE = "tl.max_contiguous promises runs of {size} consecutive values, and {where}"
    NOT_CONSTANT = "tl.max_constancy promises runs of {size} equal values, and {where}"
    FALSE_ASSUMPTION = "the condition of tl.assume is false"


@enum.unique
class Call(Template):
    FIRST = "the first call"
    REPEATED = "a repeated call"
    TIMED = "the timed call"
    LARGE_LOGITS = "logits above 100"
    LOW_LOGITS = "logits below -100"
    PREPARED_AGAIN = "the prepared call's second run"
    STRIDED_DOUT = "with a strided dout after a dense one"
    OTHER_LAYER = "with another layer's forward pass before the backward pass"


@enum.unique
class Note(Template):
    """On a result, or on a run."""

    NOT_TIMED = "not timed: {reason}"
    FAILED_IN_TIMING = "it passed its checks, and failed in round {round} of timing"
    DROPOUT_SAMPLED = (
        "with dropout at this size, only the first and last head of the first and last sequence were compared"
    )
    COMPILED_TO_CPP = "compiled to C++ for the CPU: Triton was not exercised"
    NOT_COMPILED = "not compiled: {reason}"
    NUMERICS_UNCHECKED = "numerics unchecked: {reason}"
    LAUNCH_FAILED = "a Triton launch failed, and {reason}"
    # Only in stored runs.
    OVERREAD = "a load reaches past the end of a tensor; the interpreter gave it zeros, and a GPU may give it anything"
    HAZARD = "{reason}, which did not reach a result here"
    DISCARDED_LOAD = "a load at {place} reads elements of {tensor} that another program writes, and discards them"
    HAZARD_PASSED_ON = "{reason}; the interpreter assumed the worst, which is NaN for a load, and the program went on"
    HAZARD_IN_OUTPUT = "{reason}; the interpreter assumed the worst, and the launch then wrote NaN to {tensor}"
    CONFIG_UNCHECKED = "an autotune config was not checked ({configs}): {reason}"
    NOT_SAMPLED = "no program was checked at the true shape: {reason}"
    RETUNES = "{kernel} is tuned again for each new length, since its autotune key holds {arguments}"
    RECOMPILES = "{kernel} is compiled again for each new length, since it takes {arguments} as tl.constexpr"
    SANITIZED = "no fault under {sanitizers}"
    WITHOUT_SANITIZER = "without a sanitizer it is {reason}"
    NOT_SANITIZED = "not checked by {sanitizer}: {reason}"
    MADE_UP_VALUES = "the host code read {what}"
    PREPARED = "the work of the file's {function}() is not timed, only the call that it returns"
    OWN_REFERENCE = "checked against the file's own reference(), not attnbench's"
    REFERENCE_IGNORED = "the file's reference() was not used, since it does not take (q, k, v, *, causal, scale)"
    REFERENCE_SKIPPED = "not compared on {call}, where the file's reference() is not finite"
    TOLERANCE_IGNORED = "the file's TOLERANCE was not used, since it is not one number"
    OWN_TOLERANCE = "allowed an error of {tolerance}, by the file's TOLERANCE"
    AT_OTHER_CASE = "at {case}, which was not asked for, it is {reason}"

    CACHE_ENTRIES_REMOVED = "{count} of the entries in {folder} could not be trusted, and were removed."
    CACHE_REMOVED = "A failure came only with the compile cache {folder}, so that was removed."
    OTHER_FOLDER = "{reason}, so a temporary folder was used."
    OVERLAY_UNUSED = "no cell loaded anything from the overlay {layer}"
    GPU_SHARED = "Another process was using the GPU, so the times may be disturbed."
    CPU_SHARED = "Several jobs timed their cells on one CPU at once, so the times may be disturbed."
    BUDGET_SPENT_CHECKING = "The budget of {seconds} s ended with {unchecked} not checked. --resume goes on."
    BUDGET_SPENT_TIMING = "The budget of {seconds} s ended with the times of {unsettled} still open. --resume goes on."
    BUDGET_SPENT_COMPILING = "The budget of {seconds} s ended before a slower compile was confirmed. --resume goes on."
    COMPILE_TIME_OPEN = "{backend}: {kernel} took {now} to compile, and {was} in the baseline. That is not confirmed."
    REUSED = "reused the results of {cells}. --fresh checks all again."
    CELLS_LOST = (
        "not run: {lost} of a job's {cells} cell(s), and the others may lack rounds: {reason}. --resume runs them."
    )


@enum.unique
class Watched(Template):
    """On the cells of a program or of a capture."""

    IN_KERNEL = "in {kernel}: {reason}"
    SAID = "{how}, after: {reason}"
    PROCESS_LOST = "its process died"
    NO_PROGRESS = "no launch and no test's end for {seconds} s; if it is only slow, raise --timeout"

    # Outputs that rounding does not explain.
    DIFFERS = "{tensor} differs from {reference} in {share} elements written: {now} for {was} at element {where}"
    BASELINE = "the baseline's"
    CAPTURED = "the captured one"
    INTERPRETED = "the interpreter's"
    MISCOMPILED = "miscompiled: {reason}"
    UNDECIDED = "the interpreter cannot tell which side is wrong: {reason}"
    AGREES_WITH_BOTH = "what it computed agrees with both"
    AGREES_WITH_NEITHER = "it agrees with neither"
    CAPTURE_WRONG = "the captured outputs are wrong, and the interpreter agrees with this side"

    # Why outputs were not compared, or a difference is no verdict.
    NO_REFERENCE = "no other side gave outputs for it"
    NOT_REPLAYABLE = "it cannot be replayed: {reason}"
    NO_OUTPUTS = "it changed no tensor, so there were no outputs to compare"
    SCATTERS = "its outputs vary as much from one launch to the next: {reason}"
    OTHER_REPLAY = "its replay does not give what it gave in the program"
    OTHER_TENSORS = "its tensors are not laid out as the baseline's"
    OTHER_CONFIG = "the autotuner's pick gives other outputs, under the baseline's compiler too: {reason}"
    OTHER_GENERATED_CODE = "Inductor wrote code that gives other outputs, under the baseline's compiler too: {reason}"
    OTHER_INPUTS = "the edit, or a generator with no seed, changed its inputs and so its outputs: {reason}"
    UNORDERED = "its atomics let the order of its programs decide: {reason}"
    FEW_INTEGERS = "a rounding may have tipped a few integers: {reason}"
    TOO_SLOW = "it is too large for the interpreter"
    SAMPLED = "it is too large for the interpreter, which ran only a sample of its programs"
    TOO_OFTEN = "it is launched too often for the interpreter"
    NOT_INTERPRETABLE = "Triton's interpreter cannot run it: {reason}"
    INTERPRETER_DIED = "the interpreter's process died"
    FAULTY = "the interpreter found a fault in it"
    PAST_THE_JIT = "it was compiled ahead of time"
    WITHOUT_VALUES = "{kernel} was not interpreted: {reason}"
    MADE_UP = "it failed after reading a time or a figure of memory"
    ENDED_EARLY = "it stopped early, so any later launch was not seen: {reason}"

    # Notes.
    NOT_REACHED = "the program did not get this far here, so the baseline's launch was replayed"
    SAMPLE_AGREES = "the {count} elements that a sample of its programs wrote agree with {reference}"
    OTHER_SCALAR = "the host code passes {name}={now}, and the baseline's {was}"
    NOT_THERE = "the program did not come to it"
    NEW_TEST = "the test is new"
    MATCHED = "here it is {kernel} {case}"
    SHARE = "{share} of the program's kernel time, in {launches}"
    HOW_TO_ADD = "Add the package that provides {module}, as in --with {module}"
    HOW_TO_ADD_OWN = "{module} is in {folder}: add --with {folder}"
    ONE_CELL_FOR_ALL = "All of unittest's tests are one cell, so one failure hides another. Run them with pytest"
    NO_LAUNCH = "The program launched no Triton kernel."
    RAN_EAGERLY = "With no GPU, torch.compile ran eagerly, so its kernels were not checked: capture them on a GPU."
    SELF_INTERPRETED = (
        "The program sets TRITON_INTERPRET=1, which hides its launches: set it only where torch finds no CUDA."
    )
    TOO_MANY = "A process made more than {count} distinct launches, and the later ones were not checked."
    TESTS_NOT_RUN = "pytest ended with {tests} not run."


@enum.unique
class Cause(Template):
    """Of a finding in a cell that works on both sides, and its evidence."""

    ERROR_GREW = "the error of {tensor} grew from {was} to {now}"
    MEMORY_GREW = "peak memory {was} -> {now}"
    COMPILE_TIME_GREW = "{kernel}: compile time {was} -> {now}"
    TIME_MOVED = "{was} -> {now}, {change}"
    NO_LONGER_CHECKED = "numerics no longer checked: {reason}"
    FIXED = "was {reason}"
    WAS = "it was {reason}"

    NO_TENSOR_CORES = "no longer uses tensor cores ({instruction} {was} -> 0)"
    SLOWER_TENSOR_CORES = "fell back from {instruction} to the slower {slower} instructions"
    NO_PIPELINING = "loads are no longer pipelined (asynchronous copies {was} -> 0)"
    LESS_PIPELINING = "some loads are no longer pipelined (blocking loads in loops {was} -> {now})"
    NO_VECTORISING = "loads are no longer vectorised (scalar loads {was} -> {now})"
    SERIALISED = "ptxas now serialises its wgmma instructions"
    SPILLS_GREW = "register spills grew from {was} to {now} bytes"
    FELL_BACK = "{kernel}: no longer launched, as {reason}"
    NOT_LAUNCHED = "{kernel}: no longer launched"
    NEWLY_LAUNCHED = "{kernel}: newly launched"
    IN_RETUNED_KERNEL = "{kernel}: {reason} (with another autotune config)"
    IN_KERNEL = "{kernel}: {reason}"

    CONFIG_MOVED = "config {changes}"
    FIGURE_MOVED = "{figure} {was} -> {now}"
    PTXAS_NOTES = "ptxas now notes: {note}"
    PTXAS_NO_LONGER_NOTES = "ptxas no longer notes: {note}"
    FIRST_DIFFERS = "the compiled code first differs in: {stage}"
    OTHER_KERNEL = "another kernel ran: {was} -> {now}"
    THROTTLED = "throttled {side}: {reasons}"


@enum.unique
class Part(Template):
    """What may differ between two environments."""

    TOOL = "{name}"  # a field of the fingerprint
    BACKEND = "{name!s}"  # its version. Spelt apart, since equal values would make one member
    BUILD = "build of {name}"
    SOURCE = "source of {name}"
    MODULE = "module {name}"
    OVERLAY = "overlay {name}"
    VARIABLE = "${name}"


@enum.unique
class Suspect(Template):
    NEVER_RIGHT = "{parts} (unsure: it gave no result before, so it may never have been right)"
    UNCHECKED_BEFORE = "the kernel (unsure: it may have been wrong before, but went unchecked: {reason})"
    EDITED = "the kernel's source (likely: it was edited, and nothing else that it uses differs)"
    EDITED_TOO = "the kernel's source, or {parts} (unsure: the kernel was edited too)"
    ALL_MOVED = "{parts} (likely: every backend moved, controls included)"
    NOTHING_DIFFERS = "{parts} (unsure: nothing else that it uses differs)"
    ONLY_DIFFERENCE = "{parts} (likely: nothing else that it uses differs)"
    ONLY_DIFFERENCE_AND_CONTROLS = (
        "{parts} (likely: nothing else that it uses differs; only Triton-compiled kernels moved, not {controls})"
    )
    SAME_PTX = "ptxas (likely: it was given the same PTX, and made other code)"
    COMPILER_RAISED = "triton (likely: its compiler raised the error, before ptxas ran)"
    CONTROLS_STEADY = "{parts} (likely: only Triton-compiled kernels moved, not {controls})"
    ALL_DIFFER = "{parts} (unsure: they all differ; `attnbench bisect` tells them apart)"


@enum.unique
class Explaining(Template):
    """What an explanation could not do, and the heading of a reproducer."""

    LEFT_OUT = "Not explained: {finding}. Select it with {flags}"
    NO_LAUNCH = "This cell has no compiled Triton kernel of its own, so it has no remedy or reproducer."
    NOT_BY_LAUNCH = "A finding of the kind {kind} is not traced to a launch, so it has no remedy or reproducer."
    NO_KERNEL_SLOWER = (
        "No Triton launch is shown to be slower when replayed alone. Look at the host code and other kernels."
    )
    NO_LAUNCH_SHOWS = "No launch that could be replayed shows it, so there is no kernel to name, and no reproducer."
    CUT_SHORT = "The explanation is not whole. {reason}"
    NOT_RECORDED = "Recording the launches failed in {side}: {reason}"
    NOT_REPLAYED = "{kernel} could not be replayed: {reason}."
    ON_ONE_SIDE = "{kernel} has a launch on the {side} side that matches none on the other."
    TORCHS_PTXAS = "In {side}, Inductor assembles with torch's own ptxas {version}, and not with Triton's {tritons}."
    STOPPED = "The explanation was stopped, and holds only what was established. Its last step: {step}."
    IN_THE_INTERPRETER = (
        "It shows only in the interpreter, with attnbench's own checks, so it has no remedy or reproducer. "
        "On a GPU it may have both."
    )
    NOT_TIMED = "{kernel} could not be timed on the {side} side: {reason}"
    NOT_DUMPED = "The passes of {kernel} could not be dumped on the {side} side: {reason}"
    UNSTEADY = "Replayed on the {side} side, {kernel} does not give that side's own outputs, so they settle nothing."
    UNCHECKED_SETTINGS = "These compile, but were left out since their outputs could not be checked: {settings}."

    NO_REPRODUCER = "No reproducer: {reason}"
    OTHER_SOURCE = "the cause is the kernel's own source, so no one script passes on one side and fails on the other."
    NO_TARGET = "attnbench cannot compile for {arch} without that GPU."
    TOO_LARGE = "the tensors whose values it needs are too large. `attnbench capture` keeps them."
    NOT_SLOWER = "with random values, the script takes {before} us on the good side and {after} us on the bad."
    OTHER_ENDING = "on the {side} side the script exits with {code}, saying: {reason}"

    IS_SLOWER = "This launch has become slower."
    IS_WRONG = (
        "This launch no longer gives the same {tensor}. The .zip beside this file has its inputs and old outputs."
    )
    EXITS = "The script exits with 0 on {good}, and with 1 on {bad}."
    NEEDS_NO_GPU = "It compiles for {arch}, and needs no GPU."
    NEEDS_THIS_GPU = "It was measured on {device}."
