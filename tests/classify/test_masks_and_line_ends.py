"""Input whose plain reading would be a wrong one."""

from pathlib import Path

import numpy as np
import pytest
from stored.cases import LABELS, POINTS

import qeclipse_jax as qe
from qeclipse_jax.classify.files.signatures import holds_signatures, holds_table, read_signatures
from qeclipse_jax.sklearn import SignatureClassifier

STORED = Path(__file__).parents[1] / "stored"
CERT = qe.load(STORED / "certificate-2.npz")
CLASSES = np.array([0, 0, 0, 0, 1, 1, 1, 1])
TAKERS = {
    "labels": (CLASSES, lambda given: qe.certify(POINTS, given, m=2)),
    "points": (POINTS, lambda given: qe.certify(given, CLASSES, m=2)),
    "groups": (CLASSES, lambda given: qe.certify(POINTS, CLASSES, holdout=0.5, groups=given)),
    "weights": (CLASSES + 1, lambda given: qe.certify(POINTS, CLASSES, sample_weight=given)),
    "verify": (np.array(LABELS), lambda given: CERT.verify(POINTS, given)),
    "predict": (CERT.encode(POINTS), CERT.predict),
    "pack": (CERT.encode(POINTS), CERT.pack),
    "unpack": (CERT.pack(CERT.encode(POINTS)), CERT.unpack),
    "fit X": (POINTS, lambda given: SignatureClassifier().fit(given, CLASSES)),
    "fit y": (CLASSES, lambda given: SignatureClassifier().fit(POINTS, given)),
}


@pytest.mark.parametrize("container", [np.ma.array, list])
@pytest.mark.parametrize("name", TAKERS)
def test_masked_entries_are_refused(name, container):
    values, take = TAKERS[name]
    masked = np.ma.array(values, copy=True)
    masked[-2:] = np.ma.masked
    with pytest.raises(ValueError, match="masked entries"):
        take(container(masked))


def test_a_mask_that_hides_nothing_is_taken():
    assert CERT.verify(np.ma.array(POINTS, mask=False), np.ma.array(LABELS, mask=False))


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
def test_signatures_with_other_line_ends(end, tmp_path):
    file = tmp_path / "signatures"
    file.write_bytes((STORED / "signatures-1.csv").read_bytes().replace(b"\n", end))
    (packed,) = read_signatures(file, CERT)
    assert holds_signatures(file) and CERT.classify(CERT.unpack(packed)).tolist() == LABELS

    file.write_bytes((STORED / "signatures-1.sig").read_bytes().replace(b"\n", end))
    with pytest.raises(ValueError, match="line ends have been converted"):
        list(read_signatures(file, CERT))

    file.write_bytes(end.join([b"1,2", b"3,4", b"5,6"]))
    assert holds_table(file)
