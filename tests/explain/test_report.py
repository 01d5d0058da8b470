from attnbench._bisect.records import Component
from attnbench._cli.main import main
from attnbench._compare.comparison import Rules, diff_runs
from attnbench._explain.records import Explained, Explanation, Figure, KernelCode, Proof, Reproducer
from attnbench._report import explanation, formats, upstream
from tests.model.builders import CASE, result, run


def explained():
    diff = diff_runs(
        [run("old", [result(times=[100] * 6)]), run("new", [result(times=[150] * 6)], triton="3.9.0")], Rules()
    )
    loops = (["HGMMA R1", "BRA <a>"], ["FENCE.VIEW.ASYNC", "HGMMA R2", "BRA <a>"])
    code = KernelCode("../fwd", [Figure("../fwd", "registers", "214", "175")], loops)
    made = Reproducer(
        'print("```")\n', "../fwd", CASE, True, ("microseconds: 100", "microseconds: 150"), ("Triton 3.6", "Triton 3.9")
    )
    found = Explanation(
        diff.findings, Proof(Component.TRITON, versions=("3.6.0", "3.9.0")), code=[code], reproducer=made
    )
    return Explained(diff, [found], [])


def test_only_html_has_the_loops_and_they_are_aligned():
    html, table = (formats.render(explanation.report(explained(), form, []), form) for form in ("html", "table"))
    assert "<td>HGMMA R1</td><td>HGMMA R2</td>" in html
    assert '<td class="bad">FENCE.VIEW.ASYNC</td>' in html
    assert "<a>" not in html
    assert "HGMMA" not in table
    assert "No figure of its code explains it." in table


def test_a_reproducer_stays_in_its_folder_and_replaces_nothing(tmp_path):
    for _ in range(2):
        found = explained()
        upstream.save(found.explanations[0], found.diff, tmp_path)
    names = {f"reproduce____fwd{number}.{suffix}" for number in ("", "_2") for suffix in ("py", "md")}
    assert {path.name for path in tmp_path.iterdir()} == names
    assert '````python\nprint("```")\n````' in (tmp_path / "reproduce____fwd.md").read_text()


def test_a_folder_that_cannot_be_made_is_refused_before_anything_runs(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["explain", "no-such-env", "current", "--reproducer", str(tmp_path / "file")]) == 2
    assert str(tmp_path / "file") in capsys.readouterr().err
