"""Faults that real kernels ship with, and right kernels that resemble them, through the real command."""

import re

import pytest

from tests.triton.main_builds import DECEMBER, unpack
from tests.worker.test_without_gpu import CONTROL, KERNELS, arguments, around, edited

pytestmark = pytest.mark.integration
slow = pytest.mark.slow

HUGE, LONG = "4096x8x576x128-bf16-fwd-causal", "2x4x2048x64-fp16-fwd"
EVEN, RAGGED, WIDE = "2x4x512x64-fp16-fwd", "2x4x333x64-fp16-fwd", "1x64x256x64-fp16-fwd-kv_heads=2"
INNER = "inner(q, k, v, causal=causal, scale=scale)"


def known(name):
    return (KERNELS / f"{name}.py").read_text()


def line_of(name, text):
    return f"{name}.py:" + str(next(n for n, line in enumerate(known(name).splitlines(), 1) if text in line))


@pytest.fixture(scope="module")
def run(attnbench_once, tmp_path_factory):
    def run_kernels(case, sources, *more, environment="triton-3.9"):
        files = arguments(tmp_path_factory.mktemp("kernels"), sources)
        done = attnbench_once(
            "run", "--env", environment, *files, *(["--case", case] if case else []), "--format", "json", *more
        )
        return {each["backend"] if case else (each["backend"], each["case"]): each for each in done.json["results"]}

    return run_kernels


@pytest.fixture(
    scope="module", params=["triton-3.9", *(pytest.param(each, marks=slow) for each in ("triton-3.6", DECEMBER))]
)
def environment(request, tmp_path_factory):
    return (
        f"pytorch+{unpack(DECEMBER, tmp_path_factory.mktemp('main'))}" if request.param == DECEMBER else request.param
    )


def outcome(result):
    return " ".join([result["status"], result.get("reason", ""), result.get("location", ""), *result.get("notes", ())])


def require(results, wanted):
    """Each pattern matches its kernel's status, reason, line and notes. A right kernel was really interpreted."""
    assert {
        name: outcome(results[name])
        for name, pattern in wanted.items()
        if not re.match(pattern, outcome(results[name]))
    } == {}
    assert [
        name for name in wanted if results[name]["status"] == "ok" and "interpreted" not in results[name]["checks"]
    ] == []


OK = r"ok\s*$"
TABLE = {
    HUGE: {"base_ptr": f"crash .*outside Q: its 32-bit offset overflows {line_of('base_ptr', 'q = ')}", "offset64": OK},
    "2x4x333x64-fp16-fwd": {
        "false_hint": f"wrong .*multiple of 16, and the value is 333 {line_of('false_hint', 'tl.multiple_of')}",
        "overread": f"wrong a load reaches outside V, .* {line_of('overread', 'v = tl.load')}",
    },
    LONG: {"long_wrap": "wrong"},
    WIDE: {"wide_group": "wrong"},
    f"{EVEN}-causal": {"mid_config": r"wrong .*\(fwd at BM=64, BN=128\)"},
    EVEN: {
        "scratch_race": f"wrong a race on TMP: .*{line_of('scratch_race', 'load(TMP')} ."
        f"*{line_of('scratch_race', 'store(TMP')}",
        "dependent_launch": "wrong out is wrong",
        "retune_len": "ok +fwd is tuned again for each new length, since its autotune key holds seq",
    },
}


@pytest.mark.parametrize(
    "case", [case if index < 2 else pytest.param(case, marks=slow) for index, case in enumerate(TABLE)]
)
def test_the_known_answers(run, environment, case):
    require(run(case, {name: known(name) for name in TABLE[case]}, environment=environment), TABLE[case])


@slow
def test_the_default_suite_finds_what_the_usual_cases_miss(run, environment):
    sources = {name: known(name) for name in ("head96", "window_nan", "wide_group", "offset64")}
    sources["asserts"] = around("assert q.shape[3] in (64, 128)", f"return {INNER}")
    results = run("", sources, "--mode", "fwd", environment=environment)

    assert {key: each["status"] for key, each in results.items() if each["status"] != "ok"} == {
        ("head96", "1x2x256x96-fp16-fwd-causal"): "wrong",
        ("wide_group", "1x64x128x64-fp16-fwd-kv_heads=2"): "wrong",
        ("window_nan", "1x2x256x64-fp16-fwd-causal-window=24"): "wrong",
        ("window_nan", "2x4x200x64-fp16-fwd-causal-window=100"): "wrong",
        ("window_nan", "2x4x511x64-fp16-fwd-window=100"): "wrong",
        ("window_nan", "2x4x511x64-fp16-fwd-causal-window=100"): "wrong",
        **{(name, "1x2x256x96-fp16-fwd-causal"): "unsupported" for name in sources if name != "head96"},
    }


def with_argument(name, value, source=CONTROL):
    return edited("scale, seq,", f"{name}, scale, seq,", "scale, n,", f"{value}, scale, n,", source=source)


def before_store(*lines, scratch="torch.zeros(b * h * n, device=q.device)", source=CONTROL):
    flags = with_argument("FLAG", "torch.zeros(b * h * 8, dtype=torch.int32, device=q.device)", source)
    text = "".join(f"    {line}\n" for line in lines)
    return edited("    out = (acc", f"{text}    out = (acc", source=with_argument("TMP", scratch, flags))


LOCK, UNLOCK = ("while tl.atomic_cas(FLAG{}, 0, 1) == 1:\n        pass", "tl.atomic_xchg(FLAG{}, 0)")
THROUGH = "tl.store(TMP + {0}, total, mask=rows < seq)\n    total = tl.load(TMP + {0}, mask=rows < seq, other=1.0)"
SHARED, OWN = THROUGH.format("rows"), THROUGH.format("tl.program_id(1) * seq + rows")


@slow
def test_races(run):
    own_lock = " + tl.program_id(1)"
    arrive = "if tl.atomic_add(FLAG, 1) == tl.num_programs(0) * tl.num_programs(1) - 1:"
    sources = {
        "own_scratch": before_store(OWN),
        "locked": before_store(LOCK.format(""), SHARED, UNLOCK.format("")),
        "freed_by_store": before_store(LOCK.format(""), SHARED, "tl.store(FLAG, 0)"),
        "equal_values": before_store(
            "tl.store(TMP + rows, scale, mask=rows < seq)", "acc *= tl.load(TMP + first) / scale"
        ),
        "atomic_sums": before_store(
            "tl.atomic_add(TMP + rows, total, mask=rows < seq)", "tl.atomic_max(TMP + seq, tl.max(top))"
        ),
        "last_one_reads": before_store(OWN, arrive, "    tl.store(TMP, tl.sum(tl.load(TMP + tl.arange(0, 512))))"),
        "overlapping_tiles": edited("tl.program_id(0) * BM", "tl.minimum(tl.program_id(0) * BM, seq - BM)"),
        "other_locks": before_store(LOCK.format(own_lock), SHARED, UNLOCK.format(own_lock)),
        "unlocked_early": before_store(LOCK.format(""), UNLOCK.format(""), SHARED),
        "counted": before_store(SHARED, "tl.atomic_add(FLAG, 1)"),
        "two_stores": before_store("tl.store(TMP + rows, total, mask=rows < seq)"),
        "reads_the_next": before_store(
            OWN, "acc += 0 * tl.load(TMP + (tl.program_id(1) + 1) % tl.num_programs(1) * seq)"
        ),
        "reads_the_first": before_store(OWN, "acc += 0 * tl.load(TMP)"),
        "first_one_clears": before_store(
            "if tl.program_id(1) == 0:", "    tl.store(TMP + rows, 0.0)", "tl.atomic_add(TMP + rows, total)"
        ),
        "output_over_keys": edited("o = torch.empty_like(q)", "o = k = k.clone()"),
    }
    wanted = dict.fromkeys(list(sources)[:7], OK) | dict.fromkeys(list(sources)[7:], "wrong a race on (TMP|K)")
    require(run("2x2x333x64-fp16-fwd", sources), wanted)


@slow
def test_a_programs_own_sum_hides_no_race(run):
    add, read = "tl.atomic_add(TMP + rows, total, mask=rows < seq)", "    acc += 0 * tl.load(TMP + first)"
    clear = "    tl.store(TMP + rows, 0.0, mask=rows < seq)"
    ticket, last = "tl.atomic_add(FLAG + tl.program_id(0), 1)", " == tl.num_programs(1) - 1:"
    wait = "while tl.atomic_add(FLAG + tl.program_id(0), 0) == 0:\n        pass"
    sources = {
        "last_to_arrive_reads": before_store(add, f"if {ticket}{last}", read, clear),
        "waits_for_the_clearing": before_store("if tl.program_id(1) == 0:", clear, f"    {ticket}", wait, add),
        "last_by_number_reads": before_store(add, f"if tl.program_id(1){last}", read),
        "last_by_number_clears": before_store(add, f"if tl.program_id(1){last}", clear),
        "first_clears_and_adds": before_store("if tl.program_id(1) == 0:", clear, add),
    }
    wanted = dict.fromkeys(list(sources)[:2], OK) | dict.fromkeys(list(sources)[2:], "wrong a race on TMP")
    require(run("2x2x200x64-fp16-fwd", sources), wanted)


def with_neighbour(*uses, row="rows + BM", dtype="float32"):
    """Each program stores its own rows, and loads those of another."""
    return before_store(
        "own = TMP + tl.program_id(1) * seq",
        "tl.store(own + rows, total, mask=rows < seq)",
        f"near = tl.load(own + ({row}) % seq)",
        *uses,
        scratch=f"torch.zeros(b * h * n, dtype=torch.{dtype}, device=q.device)",
    )


DROPPED = "total += tl.where(rows < 0, near, 0.0)"
DISCARDS = "ok +a load at .* reads elements of {} that another program writes, and discards them$"
# The output goes over the queries, and a tile's last rows are loaded only to fill it.
IN_PLACE = edited(
    "o = torch.empty_like(q)", "o = q = q.clone()", "program_id(0) * BM", "program_id(0) * 96", "n, BM)", "n, 96)",
    "out, mask=rows[:, None] < seq", "out, mask=rows[:, None] < tl.minimum(first + 96, seq)",
)  # fmt: skip


def test_a_load_that_is_discarded_is_no_race(run, environment):
    sources = {"dropped": with_neighbour(DROPPED), "in_place": IN_PLACE, "used": with_neighbour("total += 0 * near")}
    wanted = {"dropped": DISCARDS.format("TMP"), "in_place": DISCARDS.format("Q"), "used": "wrong a race on TMP"}
    require(run("1x1x256x64-fp16-fwd", sources, environment=environment), wanted)


@slow
def test_a_discarded_load_hides_no_race(run, environment):
    sources = {
        "of_earlier_rows": with_neighbour(DROPPED, row="rows + seq - BM", dtype="bfloat16"),
        "half_used": with_neighbour("total += 0 * tl.where(rows % 2 == 0, near, 0.0)"),
        "in_a_maximum": with_neighbour("total = tl.maximum(total, near - 1e9)"),
        "in_a_minimum": with_neighbour("total = tl.minimum(total, near + 1e9)"),
        "as_a_flag": with_neighbour("total *= 1 + (near == 0) * 1e-4"),
        "as_an_address": with_neighbour("tl.load(Q + (near > 1e9) * (1 << 28))"),
        "ends_a_loop": with_neighbour("while tl.max(near) > 1e9:", "    tl.load(Q)"),
        "written_back": with_neighbour("tl.store(own + (rows + BM) % seq, near)"),
        "then_a_store": with_neighbour(DROPPED, "tl.store(FLAG, first)"),
        "then_a_load": with_neighbour(DROPPED, "total += 0 * tl.load(own + (rows + BM) % seq)"),
    }
    line = next(n for n, text in enumerate(sources["then_a_load"].splitlines(), 1) if "0 * tl.load" in text)
    wanted = dict.fromkeys(sources, "wrong a race on TMP") | {
        "of_earlier_rows": DISCARDS.format("TMP"),
        "then_a_store": "wrong a race on FLAG",
        "then_a_load": f"wrong a race on TMP: one program reads at then_a_load.py:{line} ",
    }
    require(run("1x1x256x64-fp16-fwd", sources, environment=environment), wanted)


@slow
def test_a_discarded_load_at_the_true_shape(run, environment):
    sources = {
        "dropped": with_neighbour(DROPPED),
        "used_when_long": with_neighbour("total += 0 * tl.where(seq > 4096, near, 0.0)"),
    }
    results = run("1x1x8192x64-fp16-fwd", sources, environment=environment)
    require(results, {"dropped": DISCARDS.format("TMP"), "used_when_long": "wrong .*a race on TMP"})
    assert results["dropped"]["sampled_rows"] == 4 * 128


def handed_over(wait, signal, *, giver=0, flag="FLAG + tl.program_id(0)"):
    """One head's programs pass a number to the other's."""
    return before_store(
        f"flag, slot = {flag}, TMP + tl.program_id(0)",
        f"if tl.program_id(1) == {giver}:",
        *("    tl.store(slot, tl.max(total))", f"    {signal}"),
        "else:",
        *(f"    {line}" for line in wait.splitlines()),
        "    acc *= tl.load(slot) > 0",
        # It would be counted twice, if a launch that got stuck were not taken back.
        source=edited("tl.store(O", "tl.atomic_add(O", "empty_like", "zeros_like"),
    )


@slow
def test_flags_and_waits(run):
    spin, peek = "while tl.atomic_cas(flag, 1, 1) != 1:\n    pass", "while tl.load(flag, volatile=True) != 1:\n    pass"
    swap, store = "tl.atomic_xchg(flag, 1)", "tl.store(flag, 1)"
    count, everyone = "tl.atomic_add(FLAG, 1)", "tl.num_programs(0) * tl.num_programs(1)"

    def with_kept_flags(source):
        fresh = "torch.zeros(b * h * 8, dtype=torch.int32, device=q.device)"
        return edited(fresh, "KEPT", source=source) + "KEPT = torch.zeros(16, dtype=torch.int32, device='cuda')\n"

    sources = {
        "waits_for_earlier": handed_over(spin, swap),
        "waits_for_later": handed_over(spin, swap, giver=1),
        "stuck_midway": handed_over(f"if tl.program_id(0) > 0:\n    {spin.replace('pass', '    pass')}", swap, giver=1),
        "volatile": handed_over(peek, store, giver=1),
        "polls": handed_over("tl.atomic_poll(flag, 1)", "tl.atomic_store(flag, 1)", giver=1),
        "atomic_stores": before_store("tl.atomic_store(FLAG, tl.program_id(0))"),
        "clears_its_flag": with_kept_flags(handed_over(spin.replace("1, 1", "1, 0"), swap)),
        "never_cleared": with_kept_flags(handed_over(spin, swap)),
        "stored_and_never_cleared": with_kept_flags(handed_over(peek, store)),
        "one_flag_for_all": handed_over(spin, swap, flag="FLAG"),
        "barrier": before_store(count, f"while tl.atomic_add(FLAG, 0) < {everyone}:", "    pass"),
    }
    sources["stuck_midway"] = edited("acc *= tl.load(slot) > 0", "pass", source=sources["stuck_midway"])
    results = run("1x2x256x64-fp16-fwd", sources)
    require(results, dict.fromkeys(list(sources)[:7], OK) | dict.fromkeys(list(sources)[7:-1], "wrong a race on TMP"))
    assert re.match("ok +numerics unchecked: a program waits for another at barrier.py", outcome(results["barrier"]))


def hinted(old, new):
    return edited(f"    {old}\n", f"    {new}\n")


COLS, ROWS = "cols = start + tl.arange(0, BN)", "rows = first + tl.arange(0, BM)"


@slow
def test_hints(run):
    wrapped = "tl.max_contiguous(tl.multiple_of({}, BM), BM)[:, None] * D + dims[None, :])"
    load_q = "rows[:, None] * D + dims[None, :], mask=rows[:, None] < seq, other=0.0)"
    sources = {
        "true_hints": hinted(
            COLS, "cols = tl.max_contiguous(tl.multiple_of(tl.multiple_of(start, BN) + tl.arange(0, BN), BN), BN)"
        ),
        "true_pointer": hinted(ROWS, f"{ROWS}\n    Q = tl.multiple_of(Q, 256)\n    tl.assume(seq > 0)"),
        "true_tile": edited(
            "K + head + cols[:, None] * D + dims[None, :]",
            "tl.multiple_of(K + head + cols[:, None] * D + dims[None, :], [16, 16])",
        ),
        "true_constancy": hinted(ROWS, f"{ROWS}\n    tl.max_constancy(rows // 16, 16)"),
        "true_when_long": hinted(ROWS, f"{ROWS}\n    tl.assume(seq > 300)"),
        "wrapped_rows": edited(load_q, wrapped.format("rows % seq")),
        "zeroed_rows": edited(load_q, wrapped.format("tl.where(rows < seq, rows, 0)")),
        "wrapped_keys": edited(
            "cols[:, None] * D + dims[None, :], mask=cols[:, None] < seq, other=0.0)",
            "tl.max_contiguous(cols % seq, BN)[:, None] * D + dims[None, :])",
        ),
        "swapped": hinted(COLS, "cols = tl.max_contiguous(start + (tl.arange(0, BN) ^ 1), BN)"),
        "constancy": hinted(ROWS, f"{ROWS}\n    tl.max_constancy(rows // 16, 32)"),
        "assumes": hinted(ROWS, f"{ROWS}\n    tl.assume(seq % BN == 0)"),
        "assumes_short": hinted(ROWS, f"{ROWS}\n    tl.assume(seq <= 256)"),
        "pointer": hinted(ROWS, f"{ROWS}\n    tl.multiple_of(Q + tl.program_id(1) * seq, 16)"),
        "by_name": "from triton.language import multiple_of\n" + hinted(ROWS, f"{ROWS}\n    multiple_of(seq + 0, 16)"),
    }
    wanted = {
        **dict.fromkeys(("true_hints", "true_pointer", "true_tile", "true_constancy"), OK),
        "true_when_long": "ok .*which was not asked for",
        **dict.fromkeys(("wrapped_rows", "zeroed_rows"), "ok .*did not reach a result"),
        **dict.fromkeys(("wrapped_keys", "swapped"), "wrong tl.max_contiguous"),
        "constancy": "wrong tl.max_constancy",
        **dict.fromkeys(("assumes", "assumes_short"), "wrong the condition of tl.assume"),
        **dict.fromkeys(("pointer", "by_name"), "wrong tl.multiple_of"),
    }
    require(run(RAGGED, sources), wanted)


@slow
def test_loads_out_of_bounds(run):
    masked = "{0} + head + cols[:, None] * D + dims[None, :], mask=cols[:, None] < seq, other=0.0"
    bare = {name: (masked.format(name), masked.format(name).partition(", mask")[0]) for name in "KV"}
    sources = {
        "keys": edited(*bare["K"]),
        "queries": edited(", mask=rows[:, None] < seq, other=0.0", ""),
        "masked_later": edited(
            "p.to(v.dtype), v,", "p.to(v.dtype), tl.where(cols[:, None] < seq, v, 0.0).to(v.dtype),", *bare["V"]
        ),
        "both": edited(*bare["K"], *bare["V"]),
        "added_mask": edited(*bare["K"], 'tl.where(keep, s, float("-inf"))', 's + tl.where(keep, 0.0, float("-inf"))'),
        "before": edited("    out = (acc", "    acc += 0 * tl.load(Q + head - 1)\n    out = (acc"),
        "wrong_anyway": edited(*bare["K"], "1.4426950408889634", "1.5"),
    }
    v_line = line_of("base_ptr", "v = tl.load").partition(":")[2]
    wanted = {
        **dict.fromkeys(("keys", "queries", "masked_later"), "ok +a load reaches outside [KQV] .*did not reach"),
        "both": f"wrong a load reaches outside V.* both.py:{v_line}",
        "added_mask": "wrong a load reaches outside K",
        "before": "wrong a load reaches outside Q",
        "wrong_anyway": "wrong out is wrong",
    }
    require(run("2x4x333x64-bf16-fwd", sources), wanted)


OFFSET64 = known("offset64")
PERSISTENT = edited(
    "@triton.jit\ndef fwd(", "@triton.jit\ndef tile(block, unit, ",
    "tl.program_id(0)", "block", "tl.program_id(1)", "unit",
    "def attention", """@triton.jit
def fwd(Q, K, V, O, scale, seq, units, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr):
    blocks = tl.cdiv(seq, BM)
    for index in range(tl.program_id(0), blocks * units, tl.num_programs(0)):
        tile(index % blocks, index // blocks, Q, K, V, O, scale, seq, D, BM, BN, CAUSAL)


def attention""",
    "(triton.cdiv(n, BM), b * h)", "(8,)", "scale, n,", "scale, n, b * h,",
    source=OFFSET64,
)  # fmt: skip
HALVES = """
@triton.jit
def add(A, B, OUT, count):
    places = tl.program_id(0).to(tl.int64) * 4096 + tl.arange(0, 4096)
    tl.store(OUT + places, tl.load(A + places, places < count) + tl.load(B + places, places < count), places < count)
"""


def in_two_launches(source):
    lines = (
        f"half = {INNER} / 2",
        "o = torch.empty_like(q)",
        "add[(triton.cdiv(o.numel(), 4096),)](half, half, o, o.numel())",
    )
    return around(*lines, "return o", source=source) + HALVES


@slow
def test_faults_that_need_length(run):
    late = edited("cols[:, None] * D", "(cols[:, None] % 4096) * D")
    transposed = (f"o = {INNER}.transpose(1, 2).contiguous()", "return o.float().transpose(1, 2).to(q.dtype)")
    sources = {
        "right": CONTROL,
        "copied": around(*transposed),
        "scaled_on_host": around("return inner(q * 2, k, v * 2, causal=causal, scale=scale / 2).mul_(0.5)"),
        "checked_on_host": around(f"o = {INNER}", "assert o.abs().amax(-1).min() > 0", "return o"),
        "persistent": PERSISTENT,
        "two_launches": in_two_launches(CONTROL),
        "atomic_output": edited("tl.store", "tl.atomic_add", "empty_like", "zeros_like"),
        "late_wrap": late,
        "late_wrap_copied": around(*transposed, source=late),
        "half_positions": edited(
            "cols[None, :] <= rows[:, None]", "cols[None, :].to(tl.float16) <= rows[:, None].to(tl.float16)"
        ),
        "wrap_in_two_launches": in_two_launches(known("long_wrap")),
        "wrap_in_persistent": edited("cols[:, None] * D", "(cols[:, None] % 1024) * D", source=PERSISTENT),
        "last_heads": edited("K + head", "K + head % (32 * seq * D)"),
    }
    results = run("4x16x8192x64-fp16-fwd-causal", sources)
    wanted = dict.fromkeys(list(sources)[:7], OK) | dict.fromkeys(list(sources)[7:], "wrong")
    require(results, wanted | {"checked_on_host": "ok .*no program was checked at the true shape"})
    assert results["right"]["sampled_rows"] == results["copied"]["sampled_rows"] >= 4 * 128


@slow
def test_rows_that_no_program_writes(run):
    sources = {
        "last_rows_first": edited("tl.program_id(0) * BM", "(tl.num_programs(0) - 1 - tl.program_id(0)) * BM"),
        "few_blocks": edited("triton.cdiv(n, BM),", "min(triton.cdiv(n, BM), 8),"),
        "returns_early": edited("    head =", "    if first >= 1024:\n        return\n    head ="),
        "few_heads": edited("b * h)", "min(b * h, 16))"),
        "head_wraps": edited("tl.program_id(1)", "tl.program_id(1) % 16"),
    }
    # The grid is 64 blocks wide, and the loop over keys steps by 64 too.
    results = run("2x16x8192x64-fp16-fwd", sources)
    require(results, dict.fromkeys(sources, "wrong out is unwritten") | {"last_rows_first": OK})
    assert results["last_rows_first"]["sampled_rows"] == 4 * 128


@slow
def test_a_persistent_programs_second_tile(run):
    """At the reduced shape there are fewer tiles than programs."""
    right = edited("(8,)", "(100,)", source=PERSISTENT)
    loop = "for index in range(tl.program_id(0), blocks * units, tl.num_programs(0)):"
    counted = (
        "for turn in range(tl.cdiv(blocks * units - tl.program_id(0), 100)):",
        "        index = tl.program_id(0) + turn * 100",
    )
    stale = right.replace("        tile(", "        scale *= 1 + (index >= 100)\n        tile(")
    sources = {"right": right, "stale": stale}
    sources |= {f"{name}_counted": edited(loop, "\n".join(counted), source=each) for name, each in sources.items()}
    results = run("4x16x8192x64-fp16-fwd", sources)
    require(results, {name: OK if name.startswith("right") else "wrong out is wrong" for name in sources})
    assert results["right"]["sampled_rows"] == 4 * 2 * 128


@slow
def test_a_sample_spoils_no_later_call(attnbench_once, tmp_path):
    last = "tl.atomic_add(FLAG, 1) == tl.num_programs(0) * tl.num_programs(1) - 1"
    counting = edited("    out = (acc", f"    if {last}:\n        tl.atomic_xchg(FLAG, 0)\n    out = (acc")
    counting = (
        with_argument("FLAG", "COUNTER", counting) + "COUNTER = torch.zeros(1, dtype=torch.int32, device='cuda')\n"
    )
    table = "torch.tensor([o.data_ptr()]).cuda()"
    sources = {
        "counter": around("spoiled = COUNTER.clone()", f"return {INNER} + spoiled.to(q.dtype)", source=counting),
        "by_address": edited(
            "v, o, scale", f"v, {table}, scale", "    first =", "    O = tl.load(O).to(Q.dtype)\n    first ="
        ),
    }
    cases = ("--case", "4x16x2048x64-fp16-fwd", "--case", "1x1x128x64-fp16-fwd", "--jobs", 1)
    done = attnbench_once("run", "--env", "triton-3.9", *arguments(tmp_path, sources), *cases, "--format", "json")
    assert [(each["status"], each["checks"][-1]) for each in done.json["results"]] == [("ok", "interpreted")] * 4


@slow
def test_offsets_that_overflow(run):
    narrow = "tl.program_id(1) * seq * D"
    sources = {
        "store_only": edited("tl.store(O + head", f"tl.store(O + {narrow}", source=OFFSET64),
        "persistent": edited("unit.to(tl.int64)", "unit", source=PERSISTENT),
        "right_persistent": PERSISTENT,
        "widened_late": edited(narrow, f"({narrow}).to(tl.int64)"),
        "behind_a_copy": around("return inner(q * 1, k, v, causal=causal, scale=scale)"),
        "right_behind_a_copy": around("return inner(q * 1, k, v, causal=causal, scale=scale)", source=OFFSET64),
    }
    wanted = dict.fromkeys(sources, "crash .*32-bit offset overflows") | {
        "right_behind_a_copy": OK,
        "right_persistent": OK,
    }
    require(run("7168x8x1024x128-bf16-fwd", sources), wanted)


@slow
def test_the_full_shape_finds_one_wrong_block(run):
    sources = {
        "one_block": edited("    out = (acc", "    acc *= 1 + (tl.program_id(1) == 5) * (first == 384)\n    out = (acc")
    }
    sampled, full = (run("2x4x1024x64-fp16-fwd", sources, *flags)["one_block"] for flags in ((), ("--full-shape",)))
    assert (sampled["status"], "checked_case" in sampled) == ("ok", True)
    assert (full["status"], "batch 1, head 1, row" in full["reason"], "checked_case" in full) == ("wrong", True, False)


MID_CONFIG = known("mid_config")


def tuned(*sizes, source=MID_CONFIG):
    return edited("[(128, 64), (64, 128), (64, 64)]", str(list(sizes)), source=source)


@slow
def test_every_config(run):
    by_length = (
        "prune_configs_by={'early_config_prune': lambda all, given, **_: all if given['seq'] > 1000 else all[:1]}, key="
    )
    refusing = edited("    first = ", "    tl.static_assert(BN <= BM)\n    first = ", source=known("mid_config"))
    sources = {
        "all_right": tuned((128, 64), (64, 64), (64, 32), (32, 32)),
        "refused": tuned((64, 128), (64, 64), (32, 64), (32, 32), source=refusing),
        "does_not_fit": edited("num_warps=4", "num_warps=4, num_stages=n // 8", source=tuned((64, 32), (64, 128))),
        "first": tuned((64, 128), (64, 64)),
        "fourth": tuned((128, 64), (64, 64), (64, 32), (32, 64), (32, 32)),
        "only_when_long": edited("key=", by_length, source=known("mid_config")),
    }
    wanted = dict.fromkeys(list(sources)[:3], OK) | {
        "first": r"wrong with an autotune config \(fwd at BM=64, BN=128\)",
        "fourth": r"wrong .*\(fwd at BM=32, BN=64\)",
        "only_when_long": r"wrong .*\(fwd at BM=64, BN=128\)",
    }
    require(run("2x4x2048x64-fp16-fwd-causal", sources), wanted)


@slow
def test_configs_that_differ_only_in_warps(run):
    tuner = "@triton.autotune([triton.Config({}, num_warps=each) for each in (4, 8)], key=[])\n@triton.jit"
    plain = edited("@triton.jit", tuner, ", num_warps=WARPS, num_stages=STAGES", "")
    sources = {
        "asks": edited("    first =", "    scale *= tl.extra.cuda.num_warps() / 4\n    first =", source=plain),
        "takes": edited(
            "constexpr):", "constexpr, num_warps: tl.constexpr):\n    scale *= num_warps / 4", source=plain
        ),
    }
    require(run("1x1x128x64-fp16-fwd", sources), dict.fromkeys(sources, r"wrong .*\(fwd at num_warps=8\)"))


def test_configs_that_differ_only_in_their_hook(run, environment):
    def hooked(*hooks):
        tuner = f"@triton.autotune([triton.Config({{}}, pre_hook=each) for each in ({', '.join(hooks)})], key=[])"
        clear = "def clear(given):\n    given['O'].zero_()\n"
        return edited("@triton.jit", f"{clear}{tuner}\n@triton.jit", ", num_warps=WARPS, num_stages=STAGES", "",
                      "tl.store", "tl.atomic_add", "empty_like", "ones_like")  # fmt: skip

    sources = {
        "both_clear": hooked("clear", "lambda given: given['O'].fill_(0)"),
        "one_has_none": hooked("clear", "None"),
        "same_name": hooked("lambda given: given['O'].fill_(0)", "lambda given: given['O'].fill_(1)"),
    }
    wanted = {
        "both_clear": OK,
        "one_has_none": r"wrong .*\(fwd at pre_hook=None\)",
        "same_name": r"wrong .*\(fwd at pre_hook=<lambda> #2\)",
    }
    require(run("1x1x128x64-fp16-fwd", sources, environment=environment), wanted)


@slow
def test_calls_that_change_no_value(run, environment):
    asm = 'tl.inline_asm_elementwise("{}", "{}", [{}], tl.{}, {}, 1)'
    calls = {
        "dependents": "tl.extra.cuda.gdc_launch_dependents()",
        "by_name": "gdc_wait()",
        "warps": "tl.static_assert(tl.extra.cuda.num_threads() == 256)",
        "clock": "began = tl.extra.cuda.globaltimer()",
        "fence": asm.format("fence.acq_rel.gpu; // dummy $0", "=r", "", "int32", False),
        "prefetch": asm.format("prefetch.global.L2 [$1]; // $0", "=r,l", "K + head", "int32", False),
        "barrier": "tl.debug_barrier()",
        "profiled": "with pl.scope('a'):\n        enter_scope('b')\n        pl.exit_scope('b')",
    }
    sources = {
        name: "from triton.language.extra.cuda import gdc_wait\n" + hinted(ROWS, f"{ROWS}\n    {call}")
        for name, call in calls.items()
    }
    sources["profiled"] += "\nimport triton.profiler.language as pl\nfrom triton.profiler.language import enter_scope"
    if environment.startswith("pytorch+"):  # that build comes without Proton
        del sources["profiled"]
    sources["fast_exp"] = edited(
        "tl.exp2(top - new_top)", asm.format("ex2.approx.ftz.f32 $0, $1;", "=r,r", "top - new_top", "float32", True)
    )
    sources["mapped"] = edited("    out = (acc", "    total = tl.map_elementwise(at_least_one, total)\n    out = (acc")
    sources["mapped"] += (
        "\n@triton.jit\ndef at_least_one(x):\n    if x < 1:\n        return 1.0\n    else:\n        return x\n"
    )
    through = "tl.make_tensor_descriptor(O + head, [seq, D], [D, 1], [BM, D]).atomic_add([first, 0], out)  #"
    sources["descriptor_sum"] = edited("tl.store(", through, "empty_like", "zeros_like")
    sources["descriptor_sum"] += (
        "\ntriton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device='cuda'))"
    )
    require(run("1x2x147x64-fp16-fwd", sources, environment=environment), dict.fromkeys(sources, OK))


def constant(value):
    return edited("LEN,", "LEN: tl.constexpr,", source=with_argument("LEN", value))


def test_a_stall_on_a_constant_that_is_no_number(run, environment):
    sources = {
        "text": constant("f'n{n}'"),
        "mixed": constant("(n, causal, 'rows')"),
        "two_words": constant("'even' if n % 64 == 0 else 'ragged'"),
    }
    wanted = dict.fromkeys(("text", "mixed"), "ok +fwd is compiled again .* LEN as tl.constexpr$") | {"two_words": OK}
    require(run("1x1x128x64-fp16-fwd", sources, environment=environment), wanted)


def test_a_stall_behind_a_kernel_that_is_compiled_again_only_sometimes(run, environment):
    def behind(value, length):
        launch = f"mark[(1,)](torch.empty(1, device=q.device), {value.format('q.shape[2]')})"
        kernel = "\n@triton.jit\ndef mark(X, N: tl.constexpr):\n    tl.store(X, 1.0)\n"
        return around(launch, f"return {INNER}", source=constant(length)) + kernel

    sources = {
        "rounded_up": behind("triton.next_power_of_2({})", "n"),
        "remainder": behind("int({} % 64 == 0)", "n"),
        "blocks": behind("triton.cdiv({}, 64)", "1"),
    }
    wanted = dict.fromkeys(sources, "ok +fwd is compiled again .* LEN as tl.constexpr$") | {"blocks": OK}
    require(run("1x1x128x64-fp16-fwd", sources, environment=environment), wanted)


@slow
def test_stalls(run, environment):
    sources = {
        "constant_length": edited("scale, seq,", "scale, seq: tl.constexpr,"),
        "constant_stride": constant("q.stride(1)"),
        "whole_blocks": around("assert q.shape[2] % 128 == 0", f"return {INNER}", source=constant("n")),
        "all_strides": constant("q.stride()"),
        "flag": constant("n % 64 == 0"),
        "rounded_up": constant("triton.next_power_of_2(n)"),
        "same_number": constant("256"),
    }
    wanted = dict.fromkeys(list(sources)[:4], "ok +fwd is compiled again .* (seq|LEN) as tl.constexpr$")
    require(run("1x1x256x64-fp16-fwd", sources, environment=environment), wanted | dict.fromkeys(list(sources)[4:], OK))


@slow
def test_a_slower_compile_is_found_from_the_cache_too(attnbench, tmp_path):
    unrolled = "    for step in tl.static_range(6):\n        acc = tl.sin(acc * 0 + step) * 0 + acc\n    out = (acc"
    arguments(
        tmp_path,
        {
            "a/old": edited("    out = (acc", "    acc *= 1\n    out = (acc"),
            "a/new": edited("    out = (acc", unrolled),
        },
    )
    command = (
        "compare",
        "pytorch",
        "pytorch",
        "--kernel",
        "k=a/old.py,a/new.py",
        "--case",
        "1x1x128x64-fp16-fwd",
        "--fresh",
    )
    for _ in range(2):
        done = attnbench(*command, "--fail-on", "slower_compile", "--format", "json")
        assert (done.code, "slower_compile" in [each["kind"] for each in done.of("k")]) == (1, True)
