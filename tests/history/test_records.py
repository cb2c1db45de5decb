import numpy as np
import pytest

from coolward.history.records import Encoder, Scales, decode
from coolward.site.decision import Inputs
from coolward.site.snapshot import Snapshot
from tests.history.steps import bits, decision, demo, noisy


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return demo(tmp_path_factory.mktemp("site"), 1000)


def stored(site, steps):
    encoder = Encoder(Scales.of(site))
    rows = [encoder.encode(*step) for step in steps]
    assert [bits(inputs) for inputs, _ in decode(Scales.of(site), rows)] == [bits(inputs) for inputs, _ in steps]
    return rows


def test_a_noisy_reading_comes_back_bit_for_bit_from_under_two_and_a_half_bytes(site):
    rows = stored(site, [*noisy(site, 150)])
    assert sum(map(len, rows)) / 150 / len(site.point_names) < 2.5


def test_any_bits_at_all_come_back(site):
    rng, size = np.random.default_rng(0), len(site.point_names)

    def floats():
        odd = np.array([np.inf, -np.inf, np.nan, -np.nan, -0.0, 5e-324, 2.0**31, -(2.0**31), 1e39])
        return rng.permutation(np.concatenate((odd, np.frombuffer(rng.bytes(8 * (size - len(odd)))))))

    snapshots = [Snapshot(floats(), rng.integers(3, size=size, dtype=np.uint8), floats()) for _ in range(50)]
    stored(site, [(Inputs(0.0, snapshot), decision(0.0)) for snapshot in snapshots])


def test_a_flipped_bit_is_never_read_as_another_value(site):
    first, second = stored(site, [*noisy(site, 2)])
    for at in range(0, len(second), 37):
        with pytest.raises(ValueError, match="checksum"):
            [*decode(Scales.of(site), [first, second[:at] + bytes([second[at] ^ 1]) + second[at + 1 :]])]
