"""Results on disk: modes, links, locks and fonts."""

import errno
import os
import stat

import matplotlib
import pytest

from qeclipse_jax.cli.main import run
from qeclipse_jax.io.files import atomically, discard, write_atomically
from qeclipse_jax.plots import canvas


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("kept", [0o600, 0o666, 0o444])
@pytest.mark.parametrize("discarded", [False, True])
def test_overwriting_keeps_the_mode_and_the_link(tmp_path, kept, discarded):
    target = tmp_path / "target"
    target.write_text("old")
    target.chmod(kept)
    link = tmp_path / "link"
    link.symlink_to("target")
    if discarded:
        discard(link)
        assert not link.read_bytes()
    with atomically(link) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == kept
        file.write(b"new")
    assert link.is_symlink() and target.read_text() == "new" and mode(target) == kept
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_new_file_has_the_usual_mode_and_is_discarded_without_trace(tmp_path):
    (tmp_path / "usual").touch()
    write_atomically(tmp_path / "new", b"new")
    assert mode(tmp_path / "new") == mode(tmp_path / "usual")
    discard(tmp_path / "new")
    assert os.listdir(tmp_path) == ["usual"]


def test_a_named_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(tmp_path / "pipe", b"new")
        assert reader.read() == b"new" and (tmp_path / "pipe").is_fifo()


@pytest.mark.slow
def test_overwriting_a_sweep_keeps_modes_and_links(tmp_path):
    out = tmp_path / "out"
    line = ["sweep", "--n=16", "--m=2,8", "--sigma=1,8", "--trials=2", f"--out={out}"]
    assert run(line) == 0
    (out / "sweep.nc").chmod(0o600)
    target = (out / "summary.csv").rename(tmp_path / "target.csv")
    (out / "summary.csv").symlink_to(target)
    before = target.read_text()
    assert run([*line, "--seed=1", "--overwrite"]) == 0
    assert mode(out / "sweep.nc") == 0o600
    assert (out / "summary.csv").is_symlink() and target.read_text() != before


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_folder_without_locks(tmp_path, monkeypatch, capsys, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    (tmp_path / ".lock").touch()  # as a node with locks leaves it
    monkeypatch.setattr("fcntl.flock", refuse)
    assert run(["sweep", "--n=16", "--m=2", "--sigma=1", "--trials=2", f"--out={tmp_path}"]) == 2
    error = capsys.readouterr().err
    for part in (str(tmp_path), "no locks", os.strerror(number), "--out"):
        assert part in error


def test_a_pdf_embeds_truetype_fonts(tmp_path):
    with matplotlib.rc_context({"pdf.fonttype": 3}):
        path = canvas.save(lambda ax: ax.set_title(r"rows $\sigma$"), tmp_path / "figure.pdf")
        assert matplotlib.rcParams["pdf.fonttype"] == 3
    assert b"/FontFile2" in path.read_bytes() and b"/Type3" not in path.read_bytes()
