"""The command that shows a finding again."""

from __future__ import annotations

import re
import shlex

from attnbench._compare.findings import FAILING, REGRESSIONS, TIMING_KINDS, Failing, Finding
from attnbench._compare.rules import Rules
from attnbench._model.run import Flags, Method, Run
from attnbench._model.toolchain import Fingerprint

# A nightly or a source build has more to its version, and cannot be had from an index by that alone.
_RELEASE = re.compile(r"(\d+(?:\.\d+)+)(?:\+(?:cu\d+|cpu))?")
_FROM_SOURCE = re.compile(r"triton-main(?:@[^+]+)?(?=\+|$)")
_COMMIT = re.compile(r"[0-9a-f]{7,40}")


def command(finding: Finding | Failing, old: Run, new: Run, rules: Rules) -> str:
    words = ["attnbench", "compare", _argument(old.environment, new.environment)]
    words += ["--base", old.flags.base] if old.flags.base else [_argument(new.environment, old.environment)]
    words += _backend(finding.backend, old, new)
    words += ["--case", finding.case.id, *(["--target", finding.target] if finding.target else [])]
    return shlex.join([*words, *_how_it_ran(finding, new), *_how_it_was_judged(finding, rules), *_program(new.flags)])


def _program(flags: Flags) -> list[str]:
    words = ["--max-size", str(flags.max_bytes)] if flags.max_bytes else []
    return ["--capture", flags.capture] if flags.capture else [*words, "--", *flags.command] if flags.command else []


def _how_it_ran(finding: Finding | Failing, run: Run) -> list[str]:
    method, flags, words = run.method, run.flags, []
    if run.environment.platform == "cpu":
        words += [] if finding.target else ["--device", "cpu"]
    else:
        words += ["--device", flags.device] if flags.device else []
        words += ["--timer", method.timer] if method.timer != Method.timer else []
    words += ["--timeout", f"{flags.timeout_s:g}"] if flags.timeout_s else []
    words += ["--rounds", str(flags.rounds)] if flags.rounds else []
    switches = {"--sustained": method.sustained, "--warm-l2": method.warm_l2, "--autotune": method.autotune}
    switches |= {"--full-shape": flags.full_shape, "--sanitize": flags.sanitize}
    return [*words, *(flag for flag, used in switches.items() if used)]


def _how_it_was_judged(finding: Finding | Failing, rules: Rules) -> list[str]:
    if isinstance(finding, Failing):
        return ["--fail-on", FAILING] if rules.fail_on_failing else []
    words = []
    if finding.kind in TIMING_KINDS and rules.threshold != Rules.threshold:
        words += ["--threshold", f"{rules.threshold * 100:.10g}"]
    if finding.kind in rules.fail_on - REGRESSIONS:
        words += ["--fail-on", finding.kind.value]
    return words


def _backend(name: str, old: Run, new: Run) -> list[str]:
    before, after = (run.kernel_arguments.get(name) for run in (old, new))
    if before and after and before != after:
        return ["--kernel", f"{name}=" + ",".join(each.removeprefix(f"{name}=") for each in (before, after))]
    return ["--kernel", after] if after else ["--backend", name]


def _argument(seen: Fingerprint, other: Fingerprint) -> str:
    """Its ENV. Where one name stood for two toolchains, as `current` does across an upgrade, what differs is pinned."""
    name = seen.name
    if name != other.name:
        return name
    if name.startswith("docker:"):
        return f"docker:{seen.image}" if seen.image and seen.image != other.image else name
    built = seen.builds.get("triton", "")
    if built != other.builds.get("triton", "") and _COMMIT.fullmatch(built) and (head := _FROM_SOURCE.match(name)):
        name = f"triton-main@{built}{name[head.end() :]}"
    pins = {"torch": seen.torch} if seen.torch != other.torch else {}
    # A torch that is laid over brings its own Triton.
    if (pins or seen.triton != other.triton) and not (built or seen.triton_commit):
        pins["triton"] = seen.triton
    releases = {package: _RELEASE.fullmatch(version) for package, version in pins.items()}
    return "+".join([name, *(f"{package}=={release[1]}" for package, release in releases.items() if release)])
