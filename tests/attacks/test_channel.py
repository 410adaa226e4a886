import random

import pytest

from slicecheck_attacks.catalogue.channel import measure

SYMBOLS = 192


def measured(seed, timing):
    rng = random.Random(seed)
    bits = [rng.getrandbits(1) for _ in range(SYMBOLS)]
    return measure(bits, [timing(rng, bit) for bit in bits], rng)


@pytest.mark.parametrize(
    "timing",
    [
        lambda rng, bit: 80,
        lambda rng, bit: rng.randrange(1000),
        lambda rng, bit: 80 + 180 * (rng.random() < 0.02),
    ],
)
def test_timings_that_ignore_the_message_do_not_leak(timing):
    assert not any(measured(seed, timing).leaks for seed in range(30))


@pytest.mark.parametrize("timing", [lambda rng, bit: 20 + 180 * bit, lambda rng, bit: 200 - 180 * bit])
def test_a_clean_channel_carries_about_a_bit(timing):
    assert all(0.9 < measured(seed, timing).bits <= 1 for seed in range(30))


def test_a_channel_with_one_error_in_ten_is_found():
    assert all(
        measured(seed, lambda rng, bit: 20 + 180 * (bit ^ (rng.random() < 0.1))).leaks for seed in range(30)
    )
