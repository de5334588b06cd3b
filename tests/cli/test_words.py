import numpy as np
import pytest

from offbench.support.words import count_of


@pytest.mark.parametrize("kind", [int, np.int64])
def test_a_count_agrees_with_its_noun(kind):
    said = [count_of(kind(number), "row") for number in (0, 1, 1200)]
    assert said == ["0 rows", "1 row", "1,200 rows"]
