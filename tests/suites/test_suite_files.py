import contextlib
import csv
import dataclasses
import io
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attnbench._errors import InputError
from attnbench._model.case import Case
from attnbench._suites import columns, suite_files
from attnbench._suites.selection import Selection
from attnbench._suites.suite_files import read_suite

quick = settings(max_examples=60, derandomize=True, deadline=None)

CLEAN = "batch,heads,seq_len,head_dim,dtype,causal\n2,16,4096,64,bf16,true\n1,8,512,128,fp16,false\n"
CASES = (Case(2, 16, 4096, 64, "bf16", causal=True), Case(1, 8, 512, 128))
SHAPE = "batch = 1\nheads = 2\nseq_len = 64\nhead_dim = 16\n"


@pytest.fixture
def read(tmp_path):
    def read_saved(content, name="suite.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_suite(str(tmp_path / name))

    return read_saved


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   "),
    "spaces": CLEAN.replace(",", " , "),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "upper": CLEAN.upper(),
    "letters": CLEAN.replace("batch,heads,seq_len,head_dim", "B,H,S,D"),
    "words": CLEAN.replace("batch,heads,seq_len,head_dim", "Batch Size,num_heads,Sequence length,Head-Dim"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": f'sep=,\n"Shapes" by batch, heads, seq_len, head_dim, and more,,\n\n{CLEAN}',
    "comments": f"# batch, heads, seq_len, head_dim\n{CLEAN}#4,4,64,64,fp16,true\n",
    "4k": CLEAN.replace("4096", "4K").replace("512", "0.5k"),
    "thousands": CLEAN.replace("4096", '"4,096"'),
    "floats": CLEAN.replace("4096", "4096.0"),
    "torch names": CLEAN.replace("bf16", "torch.bfloat16").replace("fp16", "half").replace("true", "Yes"),
    "pandas": ",B,H,S,D,dtype,causal\n0,2,16,4096,64,bf16,True\n1,1,8,512,128,,\n",
    "two files joined": CLEAN + CLEAN,
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_cases(read, form):
    assert read(SAVED[form]) == CASES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("2,16,4096,64\n", "no header"),
        ("B,H,S,D\n", "holds no case"),
        ("B,H,S,D,casual\n1,2,64,16,1", "line 1: unknown column 'casual'. Did you mean 'causal'"),
        ("B,H,S\n1,2,64", "line 1: there is no column head_dim"),
        ("B,H,L,S,D\n1,2,64,32,16", "'L' and 'S' both mean seq_len"),
        ("B,H,S,D\n\n1,2,4,096,64", "line 3: '64' stands in column 5"),
        ('B,H,S,D\n1,2,"128,256",64', "line 2: seq_len is '128,256'. That can be read in two ways"),
        ("B;H;S;D\n1;2;2.000;64", "two ways"),
        ("B,H,S,D\n1,2,64.5,64", "whole number"),
        ("B,H,S,D\n1,2,,64", "line 2: there is no value for seq_len"),
        ("B,H,S,D\n#N/A,2,64,64", "batch is '#N/A'"),
        ("B,H,S,D,causal\n1,2,64,16", "4 cell.s. for 5 columns"),
        ("B,H,S,D,kv_heads\n1,2,64,16,0", "at least 1"),
        ("B,H,S,D,kv_heads\n1,4,64,16,3", "line 2: Impossible case: kv_heads"),
        ("B,H,S,D,dtype\n1,2,64,16,bf61", "Did you mean 'bf16'"),
        ("B;H;S;D;mode\n1;2;64;16;fwd,bwd", "mode is 'fwd,bwd'"),
        ("B,H,S,D,causal\n1,2,64,16,maybe", "true or false"),
        ("1,2,64,16\nB,H,S,D\n1,2,32,16", "line 1 looks like a case"),
        ('B,H,S,D,note\n1,2,64,16,"open\n1,2,32,16,lost\n', "line 2: a quote"),
        ("name,B,H,S,D\n#1,1,2,64,16", "may be a name"),
        ("name,B,H,S,D\na,1,2,64,16\nTotal,1,2,64,16", "line 3: 'Total'"),
        (b"PK\x03\x04\0\0", "not a text file"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line_and_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_toml_multiplies_each_blocks_axes_and_shares_the_keys_above(read):
    text = """
        format = 1
        heads = 4
        D = 64
        mode = ["fwd", "bwd"]
        [[cases]]
        batch = 2
        seq_len = [512, "4k"]
        [[cases]]
        name = "packed"
        mode = "fwd"
        q_lens = [[3, 0, 9], [5]]
    """
    dense = {Case(2, 4, length, 64, mode=mode) for length in (512, 4096) for mode in ("fwd", "bwd")}
    assert set(read(text, "s.toml")) == dense | {Case(3, 4, 9, 64, q_lens=(3, 0, 9)), Case(1, 4, 5, 64, q_lens=(5,))}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no value for batch"),
        (f"format = 2\n{SHAPE}", "Upgrade attnbench"),
        (f"{SHAPE}dtype = bf16", "not valid TOML.*line 5"),
        (f"{SHAPE}dtype = []", "empty list"),
        (f"{SHAPE}B = 2", "both mean batch"),
        (f"{SHAPE}window = true", "whole number"),
        (f"{SHAPE}scale = 0", "above 0"),
        (f"{SHAPE}cases = []", r"\[\[cases\]\]"),
        (f"{SHAPE}[axes]\ncausal = true", "unknown table 'axes'"),
        (f"{SHAPE}[[cases]]\n[[cases]]\nwindwo = 4", "number 2: unknown key 'windwo'. Did you mean 'window'"),
        (f"{SHAPE}dtype = ['fp8', 'bf16']\nmode = ['fwd', 'bwd']", "fp8 has no backward"),
        ("batch = " + "[" * 5000, "nested too deeply|not valid TOML"),
    ],
    ids=lambda value: value[-20:],
)
def test_doubtful_toml_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "suite.toml")


def test_limits_apply_before_any_case_is_made(read, monkeypatch):
    monkeypatch.delattr(columns, "case_of")
    axis = list(range(1, 1001))
    with pytest.raises(InputError, match="1,000,000,000 cases, and the limit is 100,000"):
        read(f"batch = {axis}\nheads = {axis}\nseq_len = {axis}\nhead_dim = 16", "suite.toml")
    with pytest.raises(InputError, match="100,001 cases"):
        read("B,H,S,D\n" + "1,2,64,16\n" * (suite_files.MAX_CASES + 1))
    with pytest.raises(InputError, match="over 8 MiB"):
        read(" " * (suite_files.MAX_SUITE_BYTES + 1))


def test_the_limit_holds_for_the_whole_selection():
    selection = Selection(cases=CASES[:1] * 30_000, dtypes=("fp16", "bf16"), modes=("fwd", "bwd"))
    with pytest.raises(InputError, match="The selection gives 120,000 cases"):
        selection.validate(sides=1)


def test_an_unknown_suite_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'smoke'"):
        Selection().with_suite("smok")


@st.composite
def any_case(draw):
    lens = draw(st.none() | st.lists(st.tuples(st.integers(1, 999), st.integers(1, 999)), min_size=1, max_size=3))
    q_lens, kv_lens = zip(*lens, strict=True) if lens else ((), ())
    kv_heads = draw(st.integers(1, 4))
    return Case(
        batch=len(q_lens) or draw(st.integers(1, 64)),
        heads=kv_heads * draw(st.integers(1, 4)),
        seq_len=max(q_lens, default=draw(st.integers(1, 1 << 17))),
        head_dim=draw(st.integers(1, 256)),
        dtype=draw(st.sampled_from(["fp16", "bf16", "fp32"])),
        mode=draw(st.sampled_from(["fwd", "bwd", "fwd_bwd"])),
        causal=draw(st.booleans()),
        kv_len=max(kv_lens, default=draw(st.integers(1, 1 << 17))),
        kv_heads=kv_heads,
        align=draw(st.sampled_from(["top_left", "bottom_right"])),
        window=draw(st.integers(0, 5000)),
        bias=not lens and draw(st.booleans()),
        dropout=draw(st.floats(0, 0.99)),
        scale=draw(st.floats(1e-9, 10)),
        strided=draw(st.booleans()),
        q_lens=q_lens,
        kv_lens=kv_lens,
    )


@quick
@given(st.lists(any_case(), min_size=1, max_size=3), st.sampled_from(",;\t"), st.randoms(use_true_random=False))
def test_every_field_survives_both_formats(cases, delimiter, random):
    rows = [{name: value for name, value in dataclasses.asdict(case).items() if value != ()} for case in cases]
    names = [field.name for field in dataclasses.fields(Case)]
    table = io.StringIO()
    writer = csv.DictWriter(table, random.sample(names, len(names)), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {name: list(value) if isinstance(value, tuple) else value for name, value in row.items()} for row in rows
    )
    assert suite_files.csv_cases(table.getvalue()) == cases
    blocks = ("".join(f"{name} = {json.dumps(value)}\n" for name, value in row.items()) for row in rows)
    assert suite_files.toml_cases("".join(f"[[cases]]\n{block}" for block in blocks)) == cases


@settings(quick, max_examples=300)
@given(st.integers(0, 70), st.integers(0, 4), st.text(',;\t "\n#k.-0[]={}e\N{SUPERSCRIPT TWO}', max_size=4))
def test_a_damaged_file_gives_cases_or_a_message(start, length, damage):
    for reader, text in (
        (suite_files.csv_cases, CLEAN),
        (suite_files.toml_cases, f"{SHAPE}q_lens = [64]\ndropout = 0.5"),
    ):
        with contextlib.suppress(InputError):
            cases = reader(text[:start] + damage + text[start + length :])
            assert len(cases) <= 2


def test_list_prints_the_planned_cases_and_needs_no_environment(attnbench, write):
    write("shapes.csv", CLEAN)
    listed = attnbench("run", "--env", sys.executable, "--suite", "shapes.csv", "--mode", "bwd", "--list")
    assert (listed.code, listed.out) == (0, "2x16x4096x64-bf16-bwd-causal\n1x8x512x128-fp16-bwd\n")
