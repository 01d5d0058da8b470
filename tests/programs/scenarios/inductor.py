"""Watches Inductor's launches as on a GPU, replays each, and prints whether that gave the same machine code."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from attnbench._model import programs
from attnbench._model.launch import Launch, data_folder
from attnbench._model.protocol import decode, plain
from attnbench._triton import modes

folder = Path(sys.argv[1])
data_folder(folder).mkdir()
(folder / "watch").write_text(json.dumps(plain(programs.Watch(str(folder), "", 1 << 30))))
os.environ |= {programs.WATCH_VARIABLE: str(folder / "watch"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
modes.start_inductor("sm90")


def watch():
    from torch._inductor.runtime import triton_heuristics
    from torch.nn.attention.flex_attention import flex_attention

    from attnbench._worker.programs import watcher

    def with_memory(tuner, *args, **kwargs):
        with unset_fake_temporarily():
            is_tensor = torch.is_tensor
            real = [torch.empty_strided(a.shape, a.stride(), dtype=a.dtype) if is_tensor(a) else a for a in args]
            return run(tuner, *real, **kwargs)

    watcher._gpu = lambda: SimpleNamespace(current_stream=lambda: SimpleNamespace(synchronize=lambda: None))
    watcher.interception().install_in_inductor(triton_heuristics)
    run, triton_heuristics.CachingAutotuner.run = triton_heuristics.CachingAutotuner.run, with_memory
    q, k, v = (torch.empty(2, 4, 1024, 64, dtype=torch.bfloat16, device="cuda") for _ in "qkv")
    compiled = torch.compile(lambda: (flex_attention(q, k, v).float() * v).sum(-1), dynamic=False, fullgraph=True)
    compiled()
    compiled()


def replayed():
    from attnbench._triton.inspection import recorder
    from attnbench._triton.launches.replay import Replay

    for event in [decode(line)["event"] for line in programs.events_file(folder).read_bytes().splitlines(True)]:
        if event["launch"]:
            with unset_fake_temporarily(), recorder.recording() as recording:
                Replay(Launch.from_record(event["launch"]), "cpu", folder / "sources")()
            yield event["kernel"], recording.evidence()[0].code_hash == event["evidence"]["code_hash"]


watch()
print(json.dumps(list(replayed())))
