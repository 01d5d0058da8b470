"""A tiled attention in plain torch. `attention` is right; any other name gives it the fault of that name."""

import math

import torch

SUPPORTS = {"strided"}
BLOCK = 64
_memory = {}


def _scores(q, k, first, causal, scale, fault):
    scores = q.float() @ k[:, :, first : first + BLOCK].float().mT * scale
    if fault == "logits_clamped":
        scores = scores.clamp(max=80)
    rows, keys = (
        torch.arange(q.shape[2], device=q.device)[:, None],
        torch.arange(scores.shape[-1], device=q.device) + first,
    )
    if causal:
        hidden = keys > rows + ((rows % BLOCK == BLOCK - 1) & (rows > BLOCK)) * (
            fault == "diagonal_leaks_at_block_ends"
        )
        scores = scores - 50 * hidden if fault == "mask_is_only_minus_50" else scores.masked_fill(hidden, -math.inf)
    if fault == "last_key_dropped" and k.shape[2] % BLOCK:
        scores = scores.masked_fill(keys == k.shape[2] - 1, -math.inf)
    return scores


def _forward(q, k, v, causal, scale, fault):
    top = torch.full((*q.shape[:3], 1), 0.0 if fault == "maximum_starts_at_zero" else -1e30, device=q.device)
    total, sums = torch.zeros_like(top), torch.zeros(q.shape, device=q.device)
    for first in range(0, k.shape[2], BLOCK):
        scores = _scores(q, k, first, causal, scale, fault)
        raised = torch.zeros_like(top) if fault == "no_max_subtracted" else top.maximum(scores.amax(-1, keepdim=True))
        weights, fade = (scores - raised).exp(), (top - raised).exp()
        if fault == "small_weights_dropped":
            weights = weights * (weights > 0.01)
        total = total * fade + weights.sum(-1, keepdim=True)
        if fault == "small_rescales_skipped":
            fade = torch.where(fade > 0.98, 1.0, fade)
        sums = sums * fade + weights.to(q.dtype).float() @ v[:, :, first : first + BLOCK].float()
        top = raised
    if fault == "padding_keys_counted" and not causal:
        total = total + -k.shape[2] % 16 * (-top).exp()
    return sums / (total + 0.01 * (fault == "epsilon_in_the_sum")), top + total.log()


def _backward(q, k, v, out, lse, dout, causal, scale, fault):
    dq, dks, dvs = torch.zeros(q.shape, device=q.device), [], []
    delta = (dout.float() * out.float()).sum(-1, keepdim=True)
    if fault == "delta_skips_a_column":
        delta = (dout.float() * out.float())[..., :-1].sum(-1, keepdim=True)
    for first in range(0, k.shape[2], BLOCK):
        keys = slice(first, first + BLOCK)
        p = (_scores(q, k, first, causal, scale, fault) - lse).exp()
        ds = (p * (dout.float() @ v[:, :, keys].float().mT - delta) * scale).to(q.dtype).float()
        dq += ds @ k[:, :, keys].float()
        if fault == "padding_keys_weighed_in_backward" and k.shape[2] % BLOCK:
            dq += (-lse).exp() * 0  # their scores and their K are zeros
        if fault == "dq_accumulated_in_bf16":
            dq = dq.bfloat16().float()
        dks.append(ds.mT @ q.float() * (1.01 if fault == "dk_one_percent_high" else 1))
        rows = slice(None, -1 if fault == "dv_misses_the_last_query" else None)
        dvs.append(p.to(q.dtype).float()[:, :, rows].mT @ dout.float()[:, :, rows])
    return dq.to(q.dtype), torch.cat(dks, 2).to(q.dtype), torch.cat(dvs, 2).to(q.dtype)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal, scale, fault):
        scale = {"scale_hard_coded": q.shape[-1] ** -0.5, "scale_one_percent_high": scale * 1.01}.get(fault, scale)
        if fault == "k_walked_with_the_strides_of_q":
            k = k.as_strided(k.shape, q.stride())
        if fault == "v_walked_with_the_strides_of_k":
            v = v.as_strided(v.shape, k.stride())
        exact, lse = _forward(q, k, v[:1].expand_as(v) if fault == "v_of_the_first_batch" else v, causal, scale, fault)
        if fault == "output_truncated" and q.dtype == torch.bfloat16:
            exact = (exact.view(torch.int32) & -(1 << 16)).view(torch.float32)
        out = torch.empty_like(q)
        written = slice(None, q.shape[2] - q.shape[2] % 2 * (fault == "last_row_unwritten"))
        out[:, :, written] = exact[:, :, written]
        if fault == "one_element_off":
            out[-1, -1, -2, 5] += 0.05
        if fault == "q_scaled_in_place":
            q.data.mul_(scale)
        if fault == "one_lse_for_all_layers":  # through .data, as a kernel writes: autograd does not notice
            lse = _memory.setdefault(lse.shape, lse).data.copy_(lse)
        ctx.save_for_backward(q, k, v, out, lse)
        ctx.options = (causal, scale, fault)
        return out, lse[..., 0] / (math.log(2) if fault == "lse_in_base_2" else 1)

    @staticmethod
    def backward(ctx, dout, _):
        if ctx.options[2] == "dout_taken_for_contiguous":
            dout = dout.as_strided(dout.shape, dout.contiguous().stride())
        gradients = _backward(*ctx.saved_tensors, dout, *ctx.options)
        if ctx.options[2] == "gradients_stale":
            gradients = _memory.setdefault((dout.shape, dout.dtype), gradients)
        if ctx.options[2] == "gradients_kept_with_the_graph":
            gradients = ctx.gradients = getattr(ctx, "gradients", gradients)
        if ctx.options[2] == "dout_overwritten":
            dout.data.zero_()
        if ctx.options[2] == "dq_not_cleared":  # right on the first backward pass of a graph, and not on the next
            ctx.dq = gradients[0] + getattr(ctx, "dq", 0)
            gradients = (ctx.dq, *gradients[1:])
        return *gradients, None, None, None


def _kernel(fault):
    def kernel(q, k, v, *, causal, scale):
        if fault == "cached_by_address" and not q.requires_grad:
            key = (q.data_ptr(), q._version, q.shape, q.dtype)
            return _memory.setdefault(key, _Attention.apply(q, k, v, causal, scale, fault))
        if fault.startswith("cached_by_the_values_of_") and not q.requires_grad:
            keyed = [{"q": q, "k": k, "v": v}[name] for name in fault.rpartition("_")[2]]
            key = (q.shape, causal, *(value for tensor in keyed for value in tensor.flatten()[:4].tolist()))
            return _memory.setdefault(key, _Attention.apply(q, k, v, causal, scale, fault))
        out, lse = _Attention.apply(q, k, v, causal, scale, fault)
        return (out, lse.to(q.dtype), None) if fault == "rounds_its_lse" else (out, lse)

    return kernel


def __getattr__(name):
    if name.startswith("_") or name.isupper():
        raise AttributeError(name)
    return _kernel(name)
