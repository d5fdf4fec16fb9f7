"""What a chunk of the reference grid would cost on an H100, worked out with no GPU.

XLA compiles the chunk for the card. The same program runs on the CPU to count the trips of each
loop, and every kernel is then charged by the constants below. The time is an estimate.

It needs the `rehearsal` extra.
"""

import argparse
import json
import os
from collections import Counter
from dataclasses import replace
from functools import partial

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from card import compiled_for_h100
from hlo import kernels
from jax import lax
from jax.extend.core import jaxprs_in_params

import qeclipse_jax as qe
from qeclipse_jax.experiments.describe import describe_sweep, describe_transition
from qeclipse_jax.experiments.runner import Runner
from qeclipse_jax.experiments.storage.kinds import KINDS
from qeclipse_jax.experiments.trials.program import Chunk, run_chunk

BYTES_PER_SECOND = 3.0e12  # 90% of the card's peak; no hit in a cache is credited
OPERATIONS_PER_SECOND = 3.0e13  # about half its peak in float32, and its peak in plain float64
LAUNCH_SECONDS = 3e-6
READ_BACK_SECONDS = 20e-6


def has_while(eqn):
    inner = (own for jaxpr in jaxprs_in_params(eqn.params) for own in jaxpr.eqns)
    return eqn.primitive is lax.while_p or any(map(has_while, inner))


def watched(closed, note, path, *arguments):
    """Evaluate a jaxpr, naming each while loop by its place, and calling `note` in each trip."""
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atoms):
        return [atom.val if hasattr(atom, "val") else known[atom] for atom in atoms]

    for place, eqn in enumerate(jaxpr.eqns):
        if has_while(eqn):
            results = enter(eqn, note, f"{path}_{place}", read(eqn.invars))
        else:
            single = jaxpr.replace(
                constvars=[], invars=list({v: 0 for v in eqn.invars if not hasattr(v, "val")}),
                eqns=[eqn], outvars=eqn.outvars, debug_info=jaxpr.debug_info.with_unknown_names(),
            )  # fmt: skip
            results = jax.core.eval_jaxpr(single, [], *read(single.invars))
        known.update(zip(eqn.outvars, results, strict=True))
    return read(jaxpr.outvars)


def enter(eqn, note, path, values):
    params = eqn.params
    if eqn.primitive is lax.while_p:
        tests, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def running(state):
            return watched(params["cond_jaxpr"], note, path, *values[:tests], *state)[0]

        def trip(state):
            note(path)
            after = watched(params["body_jaxpr"], note, path, *values[tests:fixed], *state)
            if not (on := running(state)).ndim:
                return after
            # A loop under vmap runs while any entry does, and leaves the others as they are.
            masks = (lax.broadcast_in_dim(on, x.shape, range(on.ndim)) for x in after)
            return list(map(lax.select, masks, after, state))

        with jax.named_scope(path):
            return lax.while_loop(lambda state: running(state).any(), trip, values[fixed:])
    if eqn.primitive is lax.scan_p:
        fixed, carried = params["num_consts"], params["num_carry"]

        def turn(state, items):
            results = watched(params["jaxpr"], note, path, *values[:fixed], *state, *items)
            return results[:carried], results[carried:]

        start, items = values[fixed : fixed + carried], values[fixed + carried :]
        end, stacked = lax.scan(turn, start, items, params["length"], params["reverse"])
        return [*end, *stacked]
    (callee,) = (value for value in params.values() if hasattr(value, "consts"))
    return watched(callee, note, path, *values)


def seconds(kernel):
    work = max(kernel.bytes / BYTES_PER_SECOND, kernel.operations / OPERATIONS_PER_SECOND)
    return work + LAUNCH_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4096)
    parser.add_argument("--kernels", type=int, default=0, help="list this many of the dearest")
    parser.add_argument("--keep", choices=["all", "counts"], default="all")
    parser.add_argument("--transition", action="store_true", help="model that, not the sweep")
    parser.add_argument(
        "--grid",
        type=json.loads,
        default={},
        help='keywords of the sweep as JSON, such as {"n": 4096, "m": 4096, "sampler": "lazy"}',
    )
    parser.add_argument(
        "--first",
        action="store_true",
        help="with counts: a first chunk, which knows no least margin",
    )
    options = parser.parse_args()
    trials = options.trials
    describe = (
        describe_transition if options.transition else partial(describe_sweep, keep=options.keep)
    )
    experiment = describe(**options.grid)
    observable = KINDS[experiment.kind].observable
    runner = Runner.of(experiment, observable, trials=trials, device="cpu", vectorize=True)
    inputs = runner.inputs
    numbers = range(trials)
    if options.keep == "counts" and not options.first:
        earlier = qe.sweep(keep="counts", trials=trials, progress=False, **options.grid)
        inputs = replace(inputs, cutoff=earlier.tau_min.values)
        numbers = range(trials, 2 * trials)
    chunk = Chunk.of(numbers, trials)
    closed = jax.make_jaxpr(partial(run_chunk, runner.observable))(inputs, chunk)
    arguments = jax.tree.leaves((inputs, chunk))
    trips = Counter()

    def count(path):
        jax.debug.callback(lambda: trips.update([path]))

    with jax.enable_x64(True):  # the proof's float64 is traced again here
        program = compiled_for_h100(partial(watched, closed, lambda _: None, "loop"), arguments)
        jax.block_until_ready(jax.jit(partial(watched, closed, count, "loop"))(*arguments))
        jax.effects_barrier()

    runs, read_backs = kernels(program.as_text(), trips)
    time = sum(times * seconds(kernel) for kernel, times in runs) + read_backs * READ_BACK_SECONDS
    solves = trials * len(experiment.m) * (len(experiment.sigma) or len(experiment.delta))
    unit = "critical gaps" if options.transition else "margins"
    print(f"{trials:,} trials, JAX {jax.__version__}; trips {list(trips.values())}")
    print(f"launches        {sum(times for _, times in runs):,}")
    print(f"read-backs      {read_backs:,}")
    print(f"bytes moved     {sum(times * kernel.bytes for kernel, times in runs) / 1e9:.1f} GB")
    print(f"operations      {sum(times * kernel.operations for kernel, times in runs):.3g}")
    print(f"working memory  {program.memory_analysis().temp_size_in_bytes / 1e9:.2f} GB")
    print(f"modelled time   {1e3 * time:.1f} ms: an estimated {solves / time:.2g} {unit} a second")
    for kernel, times in sorted(runs, key=lambda run: -run[1] * seconds(run[0]))[: options.kernels]:
        cost = f"{1e3 * times * seconds(kernel):6.2f} ms {times * kernel.bytes / 1e9:6.2f} GB"
        print(f"{cost} {times:4} x {kernel.name} {kernel.shape[:70]}")


if __name__ == "__main__":
    main()
