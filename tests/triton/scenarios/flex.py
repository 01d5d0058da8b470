import torch
from harness import main

from attnbench._triton import modes
from attnbench._triton.inspection import recorder


def forward():
    modes.start_inductor("sm90")
    from torch.nn.attention.flex_attention import flex_attention

    q, k, v = (torch.empty(2, 4, 1024, 64, dtype=torch.float16, device=modes.INDUCTOR_DEVICE) for _ in "qkv")
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    with recorder.recording() as recording:
        compiled(q, k, v)
    return {"launches": recording.launches, "evidence": recording.evidence()}


main(forward)
