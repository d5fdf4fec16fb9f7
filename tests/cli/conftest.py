import pytest

from qeclipse_jax.cli.main import run


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line):
        return run(line.split()), *capsys.readouterr()

    return call
