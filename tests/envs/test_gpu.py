import pytest

from attnbench._envs import gpu


@pytest.mark.parametrize(
    ("visible", "target"), [(None, "sm80"), ("1,0", "sm90"), ("GPU-bb", "sm90"), ("", ""), ("-1", "")]
)
def test_the_first_visible_card_decides(visible, target, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-aa1, 8.0'; echo '1, GPU-bb2, 9.0'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpu, "_AMD_NODES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu.detect_target() == target


@pytest.mark.parametrize(("version", "target"), [(90402, "gfx942"), (90010, "gfx90a"), (110000, "gfx1100"), (0, "")])
def test_amd_cards_are_read_from_the_kernel(version, target, tmp_path, monkeypatch):
    (tmp_path / "0").mkdir()
    (tmp_path / "0/properties").write_text(f"simd_count 4\ngfx_target_version {version}\n")
    monkeypatch.setattr(gpu, "_AMD_NODES", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert gpu.detect_target() == target
