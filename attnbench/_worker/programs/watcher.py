"""What becomes of each launch of a watched process: it is saved the first time, and with no GPU it is interpreted."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import triton
import triton.testing

from attnbench._errors import ExecutionError
from attnbench._model import programs
from attnbench._model.launch import Launch
from attnbench._model.message import Message
from attnbench._model.programs import Happened
from attnbench._model.wording import Watched
from attnbench._triton import cache_keys, hooks
from attnbench._triton.fake_cuda import autotuner, driver
from attnbench._triton.fake_cuda.targets import target_named
from attnbench._triton.inspection import assembler, durations
from attnbench._triton.launches import calls
from attnbench._triton.launches.calls import Call
from attnbench._triton.launches.interception import HOOK, Cell, Interception, Observer
from attnbench._triton.launches.signatures import tensors_in
from attnbench._triton.launches.values import Encoder, NotPortable
from attnbench._worker import process
from attnbench._worker.programs import contents, interpreting, made_up
from attnbench._worker.programs.contents import content_of
from attnbench._worker.programs.journal import journal

# A warm-up may have an empty grid, or get only zeros. Some kernels never change a tensor, so the search must end.
_MOST_TRIES = 4


@functools.cache
def interception() -> Interception:
    """Once Triton is imported."""
    target = journal().watch.target
    found = Interception(_OnFakeCuda() if target else _OnGpu())
    if target:
        driver.install(target_named(target))
        driver.count_arguments(target_named(target))
        autotuner.tune_untimed()
        triton.testing.do_bench = triton.testing.do_bench_cudagraph = functools.partial(_do_bench, found)
        hooks.wrap(driver.FakeLauncher, "__call__", functools.partial(_on_any_launch, found))
    cache_keys.install()
    found.install()
    return found


def _do_bench(found: Interception, /, *args: Any, **kwargs: Any) -> Any:
    """An autotuner compares its times too, and no assertion depends on that."""
    return (autotuner.call_once if found.inside else made_up.do_bench)(*args, **kwargs)


def _on_any_launch(found: Interception, original: Any, *args: Any) -> None:
    if not found.inside:
        journal().spoil("", "", Watched.PAST_THE_JIT())
    original(*args)


class _Watcher(Observer):
    def __init__(self) -> None:
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._cells: dict[tuple[str, str], Cell] = {}
        self._test = journal().test
        self._printed = ""
        self._lock = threading.RLock()

    def cell(self, kernel: str, case: str) -> Cell:
        with self._lock:
            if not self._cells:
                self.counts = journal().new_counts()
            if (kernel, case) not in self._cells and len(self._cells) == programs.MAX_LAUNCHES:
                journal().say_once(Happened.TOO_MANY)
                return Cell(kernel, "", programs.MAX_LAUNCHES, settled=not journal().watch.target, described=True)
            if (kernel, case) not in self._cells:
                self._cells[kernel, case] = Cell(kernel, case, len(self._cells))
                journal().say(Happened.LAUNCHING, kernel=kernel, case=case, slot=self._cells[kernel, case].slot)
            return self._cells[kernel, case]

    def busy(self) -> None:
        journal().busy()

    def before_tuning(self, arguments: Iterable[Any]) -> None:
        pass

    def around(self, cell: Cell, launch: Callable[[], Any]) -> Any:
        self._printed = ""
        if cell.described:
            return launch()
        with self._lock, self._keeping_stderr(), assembler.keeping_logs(), durations.keeping():
            try:
                return launch()
            except BaseException as error:
                if not isinstance(error, Exception):  # from a signal's handler, and so no failure of the launch
                    journal().say(Happened.NOT_LAUNCHED, kernel=cell.kernel, case=cell.case)
                raise

    @contextlib.contextmanager
    def _keeping_stderr(self) -> Iterator[None]:
        """A failed pass or an abort gives its cause only there, where pytest may have put a file of its own."""
        path, shown = programs.stderr_file(journal().folder, os.getpid()), os.dup(2)
        with path.open("a+b", buffering=0) as file:
            os.dup2(file.fileno(), 2)
            try:
                yield
            finally:
                os.dup2(shown, 2)
                os.close(shown)
                self._printed = process.read_log(file)
                os.write(2, self._printed.encode())
                path.unlink()

    def failed(self, cell: Cell, kernel: Any, error: Exception) -> None:
        details = journal().of_launch(cell.kernel, error, self._printed)
        if not cell.described:  # no config of its autotuner could be compiled
            launch, encoder = Launch(cell.kernel, cell.case, unreplayable="it failed in the program"), Encoder()
            with contextlib.suppress(NotPortable):
                encoder.function(kernel)
                launch.functions = encoder.functions
            self._say_launched(cell, launch)
        journal().say_once(Happened.LAUNCH_FAILED, cell.kernel, cell.case, **details)

    def _say_launched(self, cell: Cell, launch: Launch, **details: Any) -> None:
        cell.described = True
        journal().say(Happened.LAUNCHED, kernel=cell.kernel, case=cell.case, launch=launch, **details)

    def _run_described(self, cell: Cell, call: Call, launch: Launch, before: Callable[[Encoder], None]) -> Any:
        """Fills `launch` in. One that fails is saved too, since it may work in another environment."""
        encoder = Encoder()
        with _ours(launch):
            encoder = call.encoded(launch)
            if not cell.described:  # a module that is loaded by its path need not be in sys.modules
                journal().say_edits([call.kernel.fn.__code__.co_filename])
            if any(each.device.type == "meta" for each in encoder.storages):  # a fake tensor's is too
                raise NotPortable("a meta or fake tensor has no values")
            before(encoder)
        try:
            returned = call.run()
        except Exception:
            if not cell.described:
                with _ours(launch):
                    call.complete(launch, encoder)
                self._say_launched(cell, launch)
            raise
        with _ours(launch):
            calls.inspect_code(call, launch)
            call.complete(launch, encoder)
        return returned


@contextlib.contextmanager
def _ours(launch: Launch) -> Iterator[None]:
    try:
        with hooks.ours(HOOK):
            try:
                yield
            except NotPortable as error:
                launch.functions, launch.unreplayable = [], str(error)
    except ExecutionError as error:  # the program may catch it
        journal().say(Happened.HOOK_FAILED, reason=Message(str(error)))
        raise


def _will_do(cell: Cell, launch: Launch) -> bool:
    """To stand for all launches of its cell."""
    cell.tries += 1
    return not launch.ran or any(launch.outputs) or cell.tries >= _MOST_TRIES


def _gpu() -> Any:
    return getattr(torch, "xpu" if triton.runtime.driver.active.get_current_target().backend == "xpu" else "cuda")


def _in_graph() -> bool:
    """While a graph is being captured nothing runs, and nothing may be copied. A later launch may do."""
    return bool(getattr(_gpu(), "is_current_stream_capturing", bool)())


class _OnGpu(_Watcher):
    def _begin(self) -> None:
        super()._begin()
        self._untuned: dict[int, bytearray] = {}  # by address: storages as they were before an autotuner's trials
        self._blameless = False

    def around(self, cell: Cell, launch: Callable[[], Any]) -> Any:
        try:
            if not _in_graph():
                _gpu().current_stream().synchronize()
        except RuntimeError:  # an earlier launch's fault
            self._blameless = True
            journal().say_once(Happened.NOT_LAUNCHED, cell.kernel, cell.case)
            raise
        try:
            return super().around(cell, launch)
        finally:
            self._untuned = {}

    def failed(self, cell: Cell, kernel: Any, error: Exception) -> None:
        if not self._blameless:
            super().failed(cell, kernel, error)

    def before_tuning(self, arguments: Iterable[Any]) -> None:
        with contextlib.suppress(
            RuntimeError, NotImplementedError
        ):  # a tensor with no memory, which the launch reports
            storages = [tensor.untyped_storage() for tensor in tensors_in(list(arguments))]
            if not _in_graph() and contents.fits(sum(each.nbytes() for each in storages), journal().watch):
                self._untuned = {each.data_ptr(): content_of(each) for each in storages}

    def _undo_trials(self, launch: Launch, storages: list[Any]) -> None:
        """They leave the right answer in an output, and a replay that wrote nothing would then pass."""
        for memory, storage in zip(launch.memory, storages, strict=True):
            if not memory.after and (untuned := self._untuned.get(storage.data_ptr())):
                name = contents.save(untuned, journal().folder)
                if name != memory.before:
                    memory.before, memory.after = name, memory.before

    def make(self, cell: Cell, call: Call, *, autotuned: bool) -> Any:
        in_graph = _in_graph()
        if in_graph and cell.described:
            return call.run()
        launch, storages = Launch(cell.kernel, cell.case, autotuned=autotuned), list[Any]()
        if in_graph:
            launch.unreplayable = "it was only launched into a CUDA graph"

        def save_inputs(encoder: Encoder) -> None:
            storages.extend(encoder.storages)
            contents.save_inputs(launch, storages, journal().watch)

        returned = self._run_described(cell, call, launch, save_inputs)
        if not in_graph:
            _gpu().current_stream().synchronize()
        with _ours(launch):
            if not launch.unreplayable:
                contents.save_outputs(launch, map(content_of, storages), journal().watch)
                self._undo_trials(launch, storages)
            self._say_launched(cell, launch, evidence=calls.evidence_of(call, launch))
        cell.settled = not in_graph and _will_do(cell, launch)
        return returned


class _OnFakeCuda(_Watcher):
    def _begin(self) -> None:
        super()._begin()
        self._interpreter = interpreting.Client(journal().folder)
        self._spent_s: dict[Cell, float] = {}  # in the present test
        self._saved: set[Cell] = set()

    def make(self, cell: Cell, call: Call, *, autotuned: bool) -> Any:
        if self._test != journal().test:
            self._test, self._spent_s = journal().test, {}
        if journal().spoilt and cell.described:
            return call.run()
        started, launch, storages = time.thread_time(), Launch(cell.kernel, cell.case, autotuned=autotuned), list[Any]()
        is_first = cell not in self._saved and bool(cell.case)

        def save_inputs(encoder: Encoder) -> None:
            storages.extend(encoder.storages)
            if journal().spoilt:
                launch.unreplayable = "its inputs may come from a launch that was not interpreted"
            elif is_first:
                contents.save_inputs(launch, storages, journal().watch)

        returned = self._run_described(cell, call, launch, save_inputs)
        spent_s = self._spent_s.get(cell, 0.0) + (0.0 if is_first else time.thread_time() - started)
        with _ours(launch):
            self._spent_s[cell] = spent_s + self._interpret(launch, storages, spent_s, save=is_first)
            if is_first:
                self._say_launched(cell, launch, evidence=calls.evidence_of(call, launch))
        if is_first and not journal().spoilt and _will_do(cell, launch):
            self._saved.add(cell)
        return returned

    def _interpret(self, launch: Launch, storages: list[Any], spent_s: float, *, save: bool) -> float:
        """Gives the program the launch's outputs, or else says that it lacks them. Returns the CPU time taken."""
        cell = (launch.kernel, launch.case)
        if launch.unreplayable:
            journal().spoil(*cell, Watched.NOT_REPLAYABLE(reason=launch.unreplayable))
            return 0.0
        with self._lock:
            answer = self._interpreter.interpret(launch, list(map(content_of, storages)), spent_s)
        journal().busy()
        for note in answer.notes:
            journal().say_once(Happened.NOTED, *cell, reason=note)
        if answer.fault:
            journal().say_once(Happened.FAULT_FOUND, *cell, failure=answer.fault)
        if answer.fault or answer.limit:
            journal().spoil(*cell, answer.limit or Watched.FAULTY())
            return answer.seconds
        for storage, content in zip(storages, answer.contents, strict=True):
            if content:
                storage.copy_(torch.frombuffer(content, dtype=torch.uint8).untyped_storage())
        if save:
            contents.save_outputs(launch, answer.contents, journal().watch)
        return answer.seconds
