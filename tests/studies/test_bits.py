import json

import numpy as np
import pytest

import qeclipse_jax as qe
from qeclipse_jax.cli.main import run

OPTIMISED = True
PAIR = qe.Ball(np.r_[5, np.zeros(15)], 1), qe.Ball(np.r_[-5, np.zeros(15)], 1)


def share_apart(m, delta, bits):
    ds = qe.sweep(n=16, sigma=8, m=m, delta=delta, bits=bits, trials=1500, seed=99)
    return ds.p_delta_max.values.ravel()


@pytest.mark.slow
def test_the_fewest_bits_hold_on_other_trials():
    found = qe.min_bits(*PAIR, 0.1)
    assert found.total == found.m * found.bits <= found.table.total.min() + 2 * found.bits
    fewer, chosen = share_apart([int(0.6 * found.m), found.m], found.delta, found.bits)
    assert fewer < 0.9 < chosen and {1, 2, 3, 4} <= set(found.table.bits)
    assert qe.min_bits(PAIR[0], PAIR[0]).total is None


@pytest.mark.slow
def test_the_coarsest_quantiser_for_the_true_eclipse():
    margin, true = (qe.max_resolution(*PAIR, 12, 0.1, eclipse=e).delta for e in (False, True))
    ds = qe.sweep(n=16, sigma=8, m=12, delta=[true, 1.6 * true], eclipse=True, trials=1500, seed=9)
    fine, coarse = ds.p_delta_min.values.ravel()
    assert true > 1.5 * margin and fine > 0.9 > coarse


@pytest.mark.slow
def test_the_command_shows_the_trade_off(tmp_path, capsys):
    line = ["size", "--n=16", "--sigma=8", "--eta=0.1", "--min-bits", f"--out={tmp_path}"]
    assert run([*line, "--json"]) == 0 and (tmp_path / "min_bits.png").exists()
    found = json.loads(capsys.readouterr().out)
    assert run(line) == 0 and f"{found['total']} bits in all" in capsys.readouterr().out
    assert run([*line, "--delta=2"]) == 2
