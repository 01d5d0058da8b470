from attnbench._records import privacy


def test_secrets_in_urls_and_variables_are_hidden(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    monkeypatch.setenv("USE_AUTH", "1")
    text = privacy.without_secrets("1 https://me:p@ss@mirror.example/x?sig=abc failed with hf_0123456789")
    assert text == "1 https://***@mirror.example/x?*** failed with ***"
    assert privacy.variable("TRITON_REMOTE_CACHE_PASSWORD", "x") == "***"
    assert privacy.variable("TRITON_KERNEL_DUMP", "1") == "1"


def test_the_users_folders_are_left_out(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.chdir(tmp_path)
    assert privacy.shareable(f'"{tmp_path}/k.py" /home/someone/a /x/home/someone/b') == '"k.py" ~/a /x/home/someone/b'
