from attnbench._compare.comparison import Rules, diff_runs
from attnbench._model.result import Check, KernelEvidence
from tests.model.builders import result, run


def timed(kernel_us, control_us, ptx="p", code="c"):
    evidence = [KernelEvidence("fwd", code_hash=code, stage_hashes={"ptx": ptx})]
    return [result(times=[kernel_us] * 3, evidence=evidence), result("sdpa_cudnn", times=[control_us] * 3)]


def suspect(after, backend="triton", **new):
    old = run("old", timed(100, 100), kernel_sources={"triton": "1"})
    findings = diff_runs([old, run("new", after, **{"kernel_sources": {"triton": "1"}, **new})], Rules()).findings
    return next(finding.suspect for finding in findings if finding.backend == backend)


def test_steady_controls_point_at_triton():
    found = suspect(timed(120, 100, "q", "d"), triton="3.9.0", torch="2.12.0")
    assert found.startswith("triton (likely: only Triton-compiled kernels moved")


def test_when_everything_moved_the_machine_is_suspected():
    assert suspect(timed(120, 119), triton="3.9.0").startswith("the machine (likely: every backend moved")


def test_the_same_ptx_points_at_ptxas():
    assert suspect(timed(120, 100, code="d"), triton="3.9.0", ptxas="13.4").startswith("ptxas (likely")


def test_the_forward_kernels_code_does_not_point_at_ptxas_for_a_backward_cell():
    def side(code, time):
        kernels = [KernelEvidence("fwd", code_hash=code, untimed=True), KernelEvidence("dq", code_hash="same")]
        return [result(evidence=kernels, times=[time] * 3)]

    runs = [run("old", side("a", 99)), run("new", side("b", 300), triton="3.9.0", ptxas="13.4")]
    assert diff_runs(runs, Rules()).findings[0].suspect.startswith("triton or ptxas")


def test_a_fault_that_the_interpreter_found_is_not_laid_on_what_had_no_part_in_it():
    def blamed(**before):
        wrong = result(status="wrong", target="sm90", checks=[Check.COMPILED, Check.INTERPRETED])
        runs = [run("old", [result(target="sm90", **before)]), run("new", [wrong], triton="3.9.0", ptxas="13.4")]
        return diff_runs(runs, Rules()).findings[0].suspect

    assert blamed().startswith("triton (likely")
    assert blamed(checks=[Check.COMPILED], unchecked="no libdevice").startswith("the kernel (unsure")


def test_an_edited_kernel_is_not_blamed_on_the_toolchain():
    assert suspect(timed(120, 100), kernel_sources={"triton": "2"}).startswith("the kernel's source (likely")
    assert "unsure" in suspect(timed(120, 100), kernel_sources={"triton": "2"}, triton="3.9.0")


def test_triton_is_never_blamed_for_a_backend_that_it_does_not_compile():
    assert "triton" not in suspect(timed(100, 120), "sdpa_cudnn", triton="3.9.0").lower()
    assert suspect(timed(100, 120), "sdpa_cudnn", triton="3.9.0", cudnn="92801").startswith("cudnn (likely")
