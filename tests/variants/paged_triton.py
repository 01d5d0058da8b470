"""A paged decode in Triton. `prepare` is right, and the other two each have a fault."""

import functools

import torch
import triton
import triton.language as tl

SUPPORTS = {"paged", "gqa"}


@triton.jit
def decode(
    Q, K, V, Out, Table, Lens, width, heads, kv_heads, scale, P: tl.constexpr, D: tl.constexpr, FAULT: tl.constexpr
):
    sequence, head = tl.program_id(0), tl.program_id(1)
    columns, slots = tl.arange(0, D), tl.arange(0, P)
    row = (sequence * heads + head) * D + columns
    q, length = tl.load(Q + row).to(tl.float32), tl.load(Lens + sequence)
    top, total, out = tl.full([], -float("inf"), tl.float32), tl.zeros([], tl.float32), tl.zeros([D], tl.float32)
    for index in range(tl.cdiv(length, P)):
        page = sequence * width + index if FAULT == "table" else tl.load(Table + sequence * width + index)
        used = index * P + slots < length
        cells = ((page * P + slots[:, None]) * kv_heads + head // (heads // kv_heads)) * D + columns[None, :]
        k = tl.load(K + cells, used[:, None], 0.0).to(tl.float32)
        v = tl.load(V + cells) if FAULT == "tail" else tl.load(V + cells, used[:, None], 0.0)
        scores = tl.where(used, tl.sum(k * q[None, :], 1) * scale, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 0))
        weights, kept = tl.exp(scores - new_top), tl.exp(top - new_top)
        out = out * kept + tl.sum(weights[:, None] * v.to(tl.float32), 0)
        top, total = new_top, total * kept + tl.sum(weights, 0)
    tl.store(Out + row, out / total)


def prepare(q, k, v, *, causal, scale, page_table, kv_lens, fault=""):
    q, out = q.contiguous(), torch.empty_like(q, memory_format=torch.contiguous_format)
    sizes = page_table.shape[1], q.shape[1], k.shape[1], scale, *k.shape[2:]

    def call():
        decode[q.shape[:2]](q, k, v, out, page_table, kv_lens, *sizes, fault)
        return out

    return call


ignores_the_table = functools.partial(prepare, fault="table")
reads_the_tail = functools.partial(prepare, fault="tail")
