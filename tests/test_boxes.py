import random

import numpy as np
import pytest

from workbench.basics.boxes import Partition, coalesce, overlap, slices


def counts(shape, boxes):
    covered = np.zeros(shape, int)
    for box in boxes:
        covered[slices(box)] += 1
    return covered


@pytest.mark.parametrize("shape", [(), (17,), (9, 8), (4, 5, 6), (0, 3)])
def test_pieces_cover_a_region_exactly_and_inherit_its_state(shape):
    chance = random.Random(1)
    partition, oracle = (
        Partition(shape, [0], lambda state, axis, position: list(state)),
        np.zeros(shape, int),
    )
    for step in range(1, 200):
        box = tuple(tuple(sorted(chance.randint(0, n) for _ in range(2))) for n in shape)
        apart = {piece.box for piece in partition if not overlap(piece.box, box)}
        pieces = partition.cover(box)
        assert apart <= {piece.box for piece in partition}
        wanted = counts(shape, [box])
        np.testing.assert_array_equal(counts(shape, [piece.box for piece in pieces]), wanted)
        np.testing.assert_array_equal(counts(shape, coalesce(p.box for p in pieces)), wanted)
        for piece in pieces:
            assert (oracle[slices(piece.box)] == piece.state[0]).all()
            piece.state[0] = step
        oracle[slices(box)] = step


def test_a_tiling_costs_one_piece_per_tile_and_joins_up_again():
    partition = Partition((40, 40), None, lambda state, axis, position: state)
    tiles = [((i, i + 10), (j, j + 10)) for i in range(0, 40, 10) for j in range(0, 40, 10)]
    random.Random(2).shuffle(tiles)
    assert [[piece.box for piece in partition.cover(tile)] for tile in tiles] == [
        [t] for t in tiles
    ]
    assert coalesce(piece.box for piece in partition) == [((0, 40), (0, 40))]
