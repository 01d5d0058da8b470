import pytest

from attnbench._errors import InputError
from attnbench._suites.kernel_files import read_kernel

KERNEL = "def attention(q, k, v, *, causal, scale): ...\nother = attention\n"


def test_names(write):
    path = write("a=b/k.py", KERNEL)
    assert read_kernel(str(path)).name == "k"
    assert read_kernel(f"{path}:other").name == "k:other"
    port = read_kernel(f"port={path},{path}:other")
    assert (port.name, [port.file_for(side).function for side in (0, 1)]) == ("port", ["attention", "other"])


def test_the_hash_follows_local_imports_and_nothing_else(write):
    path = write("pkg/k.py", "from .deep import helper\n" + KERNEL)
    write("pkg/__init__.py", "")
    write("pkg/deep/helper.py", "import triton.language\nX = 1")
    [before] = read_kernel(str(path)).files
    write("pkg/unrelated.py", "Y = 2")
    assert read_kernel(str(path)).files[0].source_hash == before.source_hash
    write("pkg/deep/helper.py", "import triton.language\nX = 2")
    assert read_kernel(str(path)).files[0].source_hash != before.source_hash
    assert before.imports_triton


@pytest.mark.parametrize(
    ("text", "suffix", "cause"),
    [
        ("def forward(): attention = 1", "", "has no function attention"),
        (KERNEL, ":missing", "has no function missing"),
        ("def attention(:", "", "Cannot read the kernel"),
        (KERNEL, ".gone", "not there"),
    ],
)
def test_a_bad_kernel_is_refused_before_anything_runs(write, text, suffix, cause):
    with pytest.raises(InputError, match=cause):
        read_kernel(f"{write('k.py', text)}{suffix}")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.py").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(InputError, match="over 16 MiB"):
        read_kernel(str(tmp_path / "huge.py"))
