"""The Triton kernel of the fused schedule. One of its programs takes one trial and one m.

It solves that m's problems in turn, each from the last one's answer, as a CPU does. The state stays
in registers, and a product reads only the rows of G whose weights are not zero. The method itself
arrives as five functions, which `fused.py` has translated from JAX.

The loads of `product`, and the numbers of warps and of rows in a chunk, were tuned on an H100. With
more programs in flight, their rows of G leave the card's cache. Change none of them without a card.
"""

# Triton reads a parameter's annotation as its type on the card, so only constants have one.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

CHUNK_BYTES = 64  # of one column, over the rows of G that are read together


def warps(size: int) -> int:
    """For each program, with vectors of this size."""
    return min(max(size // 128, 1), 16)


@triton.jit
def product(x, gram):
    """Gx on the leading m rows."""
    matrix, m, rows, weights, chunk = gram
    columns = tl.arange(0, x.shape[0])

    # List the rows that have a weight.
    has_weight = x != 0
    places = tl.cumsum(has_weight.to(tl.int32), 0) - 1
    count = tl.sum(has_weight.to(tl.int32), 0)
    tl.store(rows + places, columns.to(tl.int16), mask=has_weight)
    tl.store(weights + places, x, mask=has_weight)
    tl.debug_barrier()

    is_used = columns < (m + 15) // 16 * 16  # in whole groups, so that loads stay wide
    total = tl.zeros_like(x)
    for first in range(0, count, chunk.shape[0]):
        is_listed = first + chunk < count
        # Entries past `count` are stale but in bounds. With no mask, a chunk takes few loads.
        row = tl.load(rows + first + chunk).to(tl.int32)[:, None] * x.shape[0]
        weight = tl.where(is_listed, tl.load(weights + first + chunk), 0)
        mask = is_listed[:, None] & is_used[None, :]
        tile = tl.load(matrix + row + columns[None, :], mask=mask, other=0)
        total += tl.sum(weight[:, None] * tile, 0)
    tl.debug_barrier()
    return total


@triton.jit
def _read(line, FIELDS: tl.constexpr):
    fields = ()
    for field in tl.static_range(FIELDS):
        fields += (tl.load(line + field),)  # type: ignore[assignment]
    return fields


@triton.jit
def solve_runs(
    grams,  # (matrices, SIZE, SIZE)
    norms,  # (trials, SIZE), as are the next two
    images,
    inverse_diagonals,
    table,  # (trials, problems, FIELDS): each problem's numbers, of which m is the first
    answers,  # (trials, problems, SIZE): a result
    steps,  # (trials, problems): a result
    rows,  # (trials, RUNS, SIZE): room for the lists of `product`, as is the next
    weights,
    blank: tl.constexpr,
    start: tl.constexpr,
    step: tl.constexpr,
    is_open: tl.constexpr,
    answer: tl.constexpr,
    SIZE: tl.constexpr,
    FIELDS: tl.constexpr,
    RUNS: tl.constexpr,  # of each trial
    WIDTH: tl.constexpr,  # problems in a run
    CHUNK: tl.constexpr,  # rows of G that are read together
    SHARING: tl.constexpr,  # consecutive trials that have the same G
):
    # The largest m of a trial comes first, since it takes longest.
    run = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64)
    trial = run // RUNS
    columns = tl.arange(0, SIZE)
    own = trial * SIZE + columns
    shared = (tl.load(norms + own), tl.load(images + own), tl.load(inverse_diagonals + own))
    m = tl.load(table + run * WIDTH * FIELDS).to(tl.int32)
    matrix = grams + trial // SHARING * (SIZE * SIZE)
    gram = (matrix, m, rows + run * SIZE, weights + run * SIZE, tl.arange(0, CHUNK))

    state = blank(gram, shared)
    for place in range(WIDTH):
        index = run * WIDTH + place
        problem = _read(table + index * FIELDS, FIELDS)
        state = start(gram, shared, problem, state, (place > 0,))
        while is_open(gram, state)[0]:
            state = step(gram, shared, problem, state)
        found, taken = answer(gram, state)
        tl.store(answers + index * SIZE + columns, found)
        tl.store(steps + index, taken)
