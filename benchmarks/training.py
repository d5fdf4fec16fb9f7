"""A step of training: its time to compile and to run, what `cover` adds, and how to shard it."""

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from timing import medians, run_parts, timed

import qeclipse_jax as qe

CLASSES, POINTS, N, M = 10, 32, 16, 8
BATCHES = 8  # in one step, for the devices to share


def problem(*batch):
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((*batch, CLASSES, 1, N), "f4")
    points = 0.7 * (centers + rng.standard_normal((*batch, CLASSES, POINTS, N), "f4"))
    return rng.standard_normal((M, N), "f4"), points


def loss(phi, points):
    return qe.separation_loss(phi, list(map(qe.Hull, points)))


def covered(phi, points):
    return qe.cover(phi, list(map(qe.Hull, points)), bits=3).phi


def covered_loss(phi, points):
    return loss(covered(phi, points), points)


def gradient():
    # Φ is covered already, so that both steps solve the same problems.
    phi, points = problem()
    arguments = jax.device_put((covered(phi, points), points))

    def compiled(name, function):
        seconds, step = timed(
            lambda: jax.jit(jax.grad(function, (0, 1))).lower(*arguments).compile()
        )
        print(f"{name}: {seconds:.1f} s to compile")
        return lambda _: jax.block_until_ready(step(*arguments))

    losses = {"45 pairs": loss, "with cover": covered_loss}
    steps = {name: compiled(name, function) for name, function in losses.items()}
    for name, seconds in medians(steps, 201).items():
        print(f"{name}: {1e3 * seconds:.2f} ms a step")


def sharding():
    mesh = jax.make_mesh((2,), ("batch",), axis_types=(AxisType.Auto,))
    whole, cut, by_point = (
        PartitionSpec(),
        PartitionSpec("batch"),
        PartitionSpec(None, None, "batch"),
    )
    each_batch = jax.vmap(loss, (None, 0))
    on_each_device = jax.shard_map(each_batch, mesh=mesh, in_specs=(whole, cut), out_specs=cut)
    phi, points = problem(BATCHES)

    def case(losses, spec):
        step = jax.jit(jax.grad(lambda *arguments: losses(*arguments).mean(), (0, 1)))
        placed = jax.device_put(points, None if spec is None else NamedSharding(mesh, spec))
        return lambda _: jax.block_until_ready(step(phi, placed))

    cases = {
        "one device": case(each_batch, None),
        "shard_map over the batches": case(on_each_device, cut),
        "jit, with the batches sharded": case(each_batch, cut),
        "jit, with each hull's points sharded": case(each_batch, by_point),
    }
    for name, seconds in medians(cases, 21).items():
        print(f"{name}: {1e3 * seconds:.0f} ms a step")


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    run_parts(__doc__, gradient, sharding, as_command=False)
