"""`docker:IMAGE`, on the engine that `.ci/docker-engine start` exports and on no other.

The images stay small: their Python is a link to the environment `pytorch`, which is mounted.
"""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import attnbench as api
import docker
from attnbench._cache import cache_dir
from attnbench._envs.environment import Environment
from attnbench._envs.resolve import resolve
from attnbench._errors import ExecutionError, InputError
from attnbench._runner.transports import container_engine, containers, hosts
from attnbench._runner.transports.container_engine import LABEL
from attnbench._runner.transports.container_python import PYTHON_VARIABLE

integration = pytest.mark.integration
ONE_CASE = ("--shape", "1,1,16,16", "--mode", "fwd", "--no-causal", "--dtype", "fp32")
WAIT_S = 60
ANOTHER_USER = 4321


@pytest.fixture(scope="module")
def engine():
    if not (os.environ.get("ATTNBENCH_TEST_IMAGE") and os.environ.get("DOCKER_HOST")):
        pytest.skip('needs a Docker engine: eval "$(.ci/docker-engine start)"')
    # Once exported, an engine that does not answer is a failure.
    with contextlib.closing(docker.from_env()) as client:
        yield client


@pytest.fixture(scope="module")
def python(engine):
    return Path(resolve("pytorch", report=print).python)


@pytest.fixture(scope="module")
def make_image(engine, python):
    made = []

    def make(*lines):
        text = "\n".join([f"FROM {os.environ['ATTNBENCH_TEST_IMAGE']}", *lines])
        tag = f"attnbench-test:{os.getpid()}-{len(made)}"
        engine.images.build(fileobj=io.BytesIO(text.encode()), tag=tag, forcerm=True, network_mode="none")
        made.append(tag)
        return tag

    yield make
    for tag in reversed(made):
        engine.images.remove(tag, force=True)


@pytest.fixture(scope="module")
def image(make_image, python):
    """Awkward on purpose: a conda environment that is not on PATH, and an entrypoint that fails."""
    return make_image(
        f"RUN mkdir -p /opt/conda/envs && ln -s {python.parents[1]} /opt/conda/envs/work",
        'ENTRYPOINT ["false"]',
        'CMD ["--serve"]',
    )


@pytest.fixture
def mounted(engine, python, monkeypatch):
    monkeypatch.setenv(containers.MOUNTS_VARIABLE, f"{python.parents[1]}:{python.resolve().parents[1]}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv(PYTHON_VARIABLE, raising=False)
    yield
    assert not workers(engine)


def workers(engine):
    return engine.api.containers(all=True, filters={"label": LABEL})


def eventually(condition):
    deadline = time.monotonic() + WAIT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def venv(folder, python):
    """A Dockerfile line for a venv with a package called torch, which is all that the search looks at."""
    site = f"{folder}/lib/{python.resolve().name}/site-packages"
    return (
        f"RUN mkdir -p {folder}/bin {site}/torch && touch {site}/torch/__init__.py"
        f" && ln -s {python.resolve()} {folder}/bin/python"
        f" && echo home = {python.resolve().parent} >{folder}/pyvenv.cfg"
    )


def run_script(image, script, writable=()):
    environment = Environment(f"docker:{image}", "python3", image=image)
    with contextlib.closing(containers.start(environment, script, {}, [script.parent], writable)) as container:
        lines = list(container.lines())
        assert lines, container.log()
        return json.loads(lines[-1])


@pytest.fixture
def which_python(write):
    return write("code/which.py", "import json, sys; print(json.dumps(sys.executable))")


def test_a_missing_engine_is_named(attnbench, tmp_path):
    address = f"unix://{tmp_path}/none"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("DOCKER_")}
    outcome = attnbench("run", "--env", "docker:any", env=variables | {"DOCKER_HOST": address})
    assert outcome.code == 3
    assert f"No Docker engine answers at {address}" in outcome.err
    assert "Traceback" not in outcome.err


def test_local_runs_do_not_import_the_sdk():
    code = "import sys, attnbench._cli.commands, attnbench._runner.transports.hosts; sys.exit('docker' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@integration
def test_a_users_kernel_is_checked_in_the_image(attnbench, write, image, mounted):
    write("kernels/parts.py", "from torch.nn.functional import scaled_dot_product_attention as sdpa")
    kernel = write(
        "kernels/mine.py",
        """
        import os
        from parts import sdpa

        def attention(q, k, v, *, causal, scale):
            assert os.path.islink("/opt/conda/envs/work"), "not in the image"
            return sdpa(q, k, v, is_causal=causal, scale=scale)

        def halved(q, k, v, *, causal, scale):
            return attention(q, k, v, causal=causal, scale=scale) / 2
        """,
    )
    kernels = ("--kernel", kernel, "--kernel", f"{kernel}:halved")
    outcome = attnbench("run", "--env", f"docker:{image}", *kernels, *ONE_CASE, "--format", "json")
    assert {each["backend"]: each["status"] for each in outcome.json["results"]} == {
        "mine": "ok",
        "mine:halved": "wrong",
    }
    assert outcome.code == 1


@integration
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_no_container_outlives_its_controller(engine, write, tmp_path, image, mounted, stop):
    started = tmp_path / "ir" / "started"
    body = f"import time\ndef attention(q, k, v, **_):\n    open({str(started)!r}, 'w').close()\n    time.sleep(600)"
    arguments = ["--env", f"docker:{image}", "--kernel", write("kernels/hangs.py", body), "--keep-ir", started.parent]
    controller = subprocess.Popen(
        [sys.executable, "-m", "attnbench", "run", *arguments, *ONE_CASE],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` has it ignored
    )
    try:
        eventually(lambda: started.exists() or controller.poll() is not None)
        assert len(workers(engine)) == 1
        controller.send_signal(stop)
        assert controller.wait(WAIT_S) == (130 if stop is signal.SIGINT else -stop)
    finally:
        controller.kill()
    if stop is signal.SIGKILL:
        eventually(lambda: not workers(engine))
    assert not workers(engine)


@integration
def test_the_worker_is_the_user_with_no_network_and_few_writable_folders(
    make_image, python, mounted, write, tmp_path, monkeypatch
):
    # Below /root, where no other user gets in.
    image = make_image(venv("/root/.venv", python), "ENV TRITON_INTERPRET=1")
    script = write(
        "code/look.py",
        f"""
        import json, os, socket, tempfile, torch
        open({str(tmp_path / "cache" / "file")!r}, "w").close()
        tempfile.TemporaryFile().close()
        print(json.dumps({{
            "read_only": bool(os.statvfs(__file__).f_flag & os.ST_RDONLY),
            "routes": open("/proc/net/route").readlines()[1:],
            "leaked": [name for name in ("TRITON_INTERPRET", "A_SECRET") if name in os.environ],
            "gpus": os.environ["CUDA_VISIBLE_DEVICES"],
        }}))
        """,
    )
    monkeypatch.setenv("A_SECRET", "1")
    (tmp_path / "cache").mkdir()
    if os.getuid() == 0:  # or there would be nothing to see
        os.chown(tmp_path / "cache", ANOTHER_USER, -1)
        monkeypatch.setattr(os, "getuid", lambda: ANOTHER_USER)
    seen = run_script(image, script, [tmp_path / "cache"])
    assert seen == {"read_only": True, "routes": [], "leaked": [], "gpus": ""}
    assert (tmp_path / "cache" / "file").stat().st_uid == os.getuid()


@integration
def test_among_several_pythons_none_is_guessed(make_image, python, mounted, which_python, monkeypatch):
    venvs = (venv("/opt/one", python), venv("/opt/two", python))
    image = make_image(*venvs)
    with pytest.raises(ExecutionError, match=rf"several.*/opt/one/bin/python, /opt/two/bin/python.*{PYTHON_VARIABLE}"):
        run_script(image, which_python)
    assert run_script(make_image(*venvs, "ENV PATH=/opt/two/bin:/bin"), which_python) == "/opt/two/bin/python"
    monkeypatch.setenv(PYTHON_VARIABLE, "/opt/one/bin/python")
    assert run_script(image, which_python) == "/opt/one/bin/python"


@integration
def test_an_image_without_python_or_torch_is_named(make_image, python, mounted, which_python):
    with pytest.raises(ExecutionError, match="no Python 3 in docker:"):
        run_script(os.environ["ATTNBENCH_TEST_IMAGE"], which_python)
    with pytest.raises(ExecutionError, match=f"no torch in {python.resolve().parent}/python"):
        run_script(make_image(f"ENV PATH={python.resolve().parent}:/bin"), which_python)


@integration
@pytest.mark.parametrize("name", ["attnbench-test:absent", "Not/Lowercase"])
def test_a_missing_image_is_bad_input(engine, attnbench, name):
    outcome = attnbench("run", "--env", f"docker:{name}")
    assert outcome.code == 2
    assert f"docker pull {name}" in outcome.err


@integration
def test_a_folder_may_not_hide_the_images_python(image, mounted):
    with pytest.raises(InputError, match="/opt is mounted at its own path, where it would hide /opt/conda"):
        hosts.connect(Environment("docker:x", "python3", image=image), [Path("/opt")], [cache_dir() / "compiled"])


@integration
def test_a_gpu_that_cannot_be_passed_is_not_left_out(image, mounted, which_python, monkeypatch):
    if any(Path("/usr/bin").glob("nvidia-container-*")):
        pytest.skip("this engine can pass a GPU")
    monkeypatch.setattr(containers.gpu, "detect_target", lambda: "sm90")
    with pytest.raises(ExecutionError, match="NVIDIA Container Toolkit"):
        run_script(image, which_python)
    assert api.run(f"docker:{image}", backends=["naive"], cases=["1x1x16x16-fp32-fwd"], device="cpu").complete


@integration
def test_a_tag_that_has_moved_shows_in_the_diff(attnbench, engine, make_image, image, mounted):
    ids = []
    for name, source in (("old.json", image), ("new.json", make_image(f"FROM {image}", "ENV CHANGED=1"))):
        engine.images.get(source).tag("attnbench-test", "moving")
        ids.append(engine.images.get(source).short_id)
        attnbench("run", "--env", "docker:attnbench-test:moving", "--backend", "naive", *ONE_CASE, "--out", name)
    engine.images.remove("attnbench-test:moving")
    [comparison] = attnbench("diff", "old.json", "new.json", "--format", "json").json["comparisons"]
    assert [list(each.values()) for each in comparison["differences"]] == [["image", *ids]]
    assert attnbench("run", "--env", f"docker:{ids[0]}", "--backend", "naive", *ONE_CASE).code == 0


@integration
def test_a_container_that_was_never_started_is_removed_later(engine, image, mounted, monkeypatch):
    engine.containers.create(image, labels={LABEL: ""})
    container_engine.remove_abandoned(engine)
    assert len(workers(engine)) == 1
    monkeypatch.setattr(container_engine, "_ABANDONED_AFTER_S", -1)
    container_engine.remove_abandoned(engine)
    assert not workers(engine)
