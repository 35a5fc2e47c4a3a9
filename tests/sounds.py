"""Dry sounds at 16 kHz that are not speech: instruments, and a voice that sings."""

import numpy as np
from scipy.signal import lfilter

RATE = 16000
VOWELS = ((730, 1090, 2440), (400, 2000, 2700), (320, 870, 2240), (520, 900, 2500))  # formants, Hz


def _pitch(rng, low, high):
    return 440 * 2 ** ((rng.integers(low, high) - 69) / 12)


def _arrange(note, rng, seconds, gaps):
    sound, start = np.zeros(int((seconds + 4) * RATE)), 0.05
    while start < seconds:
        gap = rng.uniform(*gaps)
        played = note(gap)
        sound[int(start * RATE) :][: len(played)] += played
        start += gap
    sound = sound[: int(seconds * RATE)]
    return (0.4 * sound / np.abs(sound).max()).astype(np.float32)


def instrument(seed, seconds=3, struck=True):
    """Notes that ring on over each other, or held chords."""
    rng = np.random.default_rng(seed)

    def note(gap):
        t = np.arange(int((2 if struck else gap + 0.05) * RATE)) / RATE
        partials = [
            np.sin(2 * np.pi * n * pitch * t + rng.uniform(0, 7))
            * np.exp(-struck * t * (1 + n / 2))
            / n**1.3
            for pitch in [_pitch(rng, 45, 76) for _ in range(1 if struck else 3)]
            for n in range(1, 10)
        ]
        return sum(partials) * (t / 0.01).clip(max=1) * (t[::-1] / 0.05).clip(max=1)

    return _arrange(note, rng, seconds, (0.2, 0.6) if struck else (0.5, 1.2))


def singing(seed, seconds=4, vibrato=0.02, legato=False):
    """Held vowels with a scoop, vibrato, drift and breath, with or without rests between them."""
    rng = np.random.default_rng(seed)
    lowest = rng.integers(45, 62)

    def note(gap):
        t = np.arange(int((gap + 0.04 if legato else gap - rng.uniform(0.1, 0.25)) * RATE)) / RATE
        drift = lfilter([0.05], [1, -0.999], rng.standard_normal(len(t))) * 0.004
        bend = vibrato * np.sin(2 * np.pi * rng.uniform(5, 6.5) * t) - 0.05 * np.exp(-t / 0.05)
        pitch = _pitch(rng, lowest, lowest + 12) * (1 + bend + drift)
        phase = 2 * np.pi * pitch.cumsum() / RATE
        sound = sum(np.cos(n * phase) / n for n in range(1, int(7000 / pitch.max())))
        sound = sound + 0.02 * rng.standard_normal(len(t))
        for formant in VOWELS[rng.integers(len(VOWELS))]:
            pole = np.exp((-np.pi * 110 + 2j * np.pi * formant) / RATE)
            sound = lfilter([1], np.poly([pole, pole.conj()]).real, sound)
        sound = np.diff(sound, prepend=0)
        return sound / sound.std() * (t / 0.04).clip(max=1) * (t[::-1] / 0.04).clip(max=1)

    return _arrange(note, rng, seconds, (0.45, 1.3))


def drums(seed, seconds=3):
    """Kicks, snares and cymbals: noise and thumps that die away, as a room's echoes do."""
    rng, t = np.random.default_rng(seed), np.arange(RATE) / RATE

    def hit(gap):
        noise_power = rng.standard_normal(RATE)
        kick = 2 * np.sin(2 * np.pi * (55 * t - 2 * np.exp(-30 * t))) * np.exp(-9 * t)
        snare = (noise_power + np.sin(2 * np.pi * 190 * t)) * np.exp(-16 * t)
        return (kick, snare, 0.3 * np.diff(noise_power, prepend=0) * np.exp(-6 * t))[
            rng.integers(3)
        ]

    return _arrange(hit, rng, seconds, (0.2, 0.4))
