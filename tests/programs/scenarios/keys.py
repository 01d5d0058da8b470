"""Prints how many keys seeded random launches have, and how many pairs of a key and a signature."""

import json
import random

import torch

from attnbench._triton.launches.keys import Keys
from attnbench._triton.launches.signatures import Signatures


class Subclass(torch.Tensor):
    pass


random.seed(0)
whole, wide = torch.zeros(4, 64), torch.zeros(4, 64, dtype=torch.float64)
TENSORS = [
    whole[:2],
    whole[2:],
    whole[:2].clone(),
    whole[:2, ::2],
    whole.view(-1)[1:129].view(2, 64),
    wide[:2],
    wide[2:],
]
TENSORS += [whole.view(torch.float64)[2:], torch.nn.Parameter(whole[:2].clone()), whole[:2].T]
OTHERS = [None, True, 1, 16, 17, 2**31, 0.5, 2.5, (1, 16), (1, 17), torch.zeros(2).as_subclass(Subclass)]
OTHERS += [whole[2:].as_subclass(Subclass), (whole[:2], whole[2:]), (whole[:2], whole[2:].clone())]
# A kernel's own arguments may bear the names of the launch's, or of the generated code's.
NAMES = ["grid", "v0", "MODE"]
signatures = Signatures(NAMES, {"MODE"}, set(), "origin")
keys, seen = Keys(signatures), set()
for _ in range(20000):
    values = [*random.choices(TENSORS + OTHERS, k=2), random.choice([0, 2, "a", None, 0.5, 1.5, (2, 4)])]
    count = random.randint(1, 3)
    args, kwargs = tuple(values[:count]), dict(zip(NAMES[count:], values[count:], strict=True))
    kwargs |= random.choice([{}, {"warmup": False}, {"num_warps": 4}, {"num_warps": 8}, {"num_stages": 4}])
    key = keys.of_like_types(args, kwargs) or keys.of_other_types(args, kwargs)
    assert key == keys.of_like_types(args, kwargs)
    seen.add((key, signatures.case(args, kwargs)))
steps = {keys.of_other_types((whole.clone(), step + 0.5, 2), {}) for step in range(100)}
steps |= {keys.of_other_types((whole.clone(), 16 * step, 2), {}) for step in range(100)}
print(json.dumps({"keys": len({key for key, _ in seen}), "pairs": len(seen), "of steps": len(steps)}))
