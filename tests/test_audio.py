import os
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import sounds
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st

from cldps_lib import InputError, dereverberate
from cldps_lib.audio import dereverberation, methods
from cldps_lib.audio.evaluation import in_room, in_step, si_sdr, simulated_room, true_decay
from cldps_lib.audio.prior import VoicePrior
from cldps_lib.audio.room import Room
from cldps_lib.audio.spectra import RATE, analyse, consistent, synthesise
from cldps_lib.audio.voices import Voices, mono, sung
from cldps_lib.diffusion import Noise, ddrm
from cldps_lib.methods import gibbsddrm
from cldps_lib.nn import power, seeded
from cldps_lib.recipes import train_recipe
from cldps_lib.training.voice import VoiceDenoising

VOICE = Path(__file__).parent.parent / "data" / "voice.flac"
QUICK = {"steps": 2, "taps": 16}


@pytest.fixture(scope="module")
def dry():
    return mono(VOICE)[: 4 * RATE]


@pytest.fixture(scope="module")
def room():
    return simulated_room(0.8)


@pytest.fixture(scope="module")
def wet(dry, room):
    return in_room(dry, room)


def decibels(a, b):
    return 20 * np.log10(np.linalg.norm(a) / np.linalg.norm(b))


def test_pictures_and_sound_share_one_sampler():
    assert methods.gibbs is gibbsddrm.gibbs is ddrm.gibbs


def test_analysis_inverts_and_a_sounds_spectrum_is_consistent():
    sound = torch.randn(1, 4096)
    spectra = analyse(sound)
    torch.testing.assert_close(synthesise(spectra, 4096), sound, atol=1e-4, rtol=0)
    assert power(consistent(spectra) - spectra).mean() < 1e-3 * power(spectra).mean()


def test_langevin_steps_find_a_known_filter_and_the_fft_diagonalises_it():
    voice = torch.randn(1, 3, 3000, dtype=torch.cfloat) * (torch.rand(3000) < 0.1)
    wet = voice + 0.3 * voice.roll(4, -1) - 0.2j * voice.roll(9, -1)
    model = Room(wet[..., 20:], 12, 0.1, langevin_steps=30)
    state = model.state(voice[..., 20:])
    model.resample(state, 0, Noise([0]))
    expected = torch.zeros(12, dtype=torch.cfloat)
    expected[4], expected[9] = 0.3, -0.2j
    assert (model.echoes - expected).abs().max() < 0.05
    predicted = model.spectra(model.invert(model.otf * model.transform(state)))
    assert power(predicted - model.wet).mean() < 0.01 * power(model.wet).mean()


@pytest.mark.slow
def test_it_beats_wpe_and_estimates_the_decay(dry, wet, room):
    result, baseline = dereverberate(wet, RATE), dereverberate(wet, RATE, "wpe")
    assert si_sdr(result.audio, dry) > si_sdr(baseline.audio, dry) + 0.5 > si_sdr(wet, dry) + 1
    curves = np.log([result.decay[2:], true_decay(room, len(result.decay))[2:]])
    assert np.corrcoef(curves)[0, 1] > 0.7


def test_the_reference_is_moved_to_the_wet_voice(dry):
    late = np.pad(dry, (30, 0))[: len(dry)]
    assert np.array_equal(in_step(dry, -late), late)


def test_silence_and_dry_speech_pass_unharmed(dry):
    for sound in (np.zeros((9000, 2), np.float32), dry, np.full(9000, 0.1, np.float32)):
        assert np.array_equal(dereverberate(sound, RATE).audio, sound)


@given(
    st.sampled_from([8000, 11025, 16000, 44100, 96000]),
    st.floats(0, 0.6),
    st.sampled_from([(), (1,), (2,)]),
    st.sampled_from([np.int16, np.float32, np.float64]),
)
def test_any_array_keeps_its_shape_and_loudness(wet, rate, seconds, channels, dtype):
    sound = soxr.resample(wet[RATE:], RATE, rate)[: 1 + int(seconds * rate)]
    sound = np.repeat(sound, *channels or (1,)).reshape(-1, *channels)
    given = (sound * (32768 if dtype == np.int16 else 1)).astype(dtype)
    untouched, result = given.copy(), dereverberate(given, rate, steps=1, taps=4)
    assert (result.audio.shape, result.audio.dtype) == (sound.shape, np.float32)
    assert abs(decibels(result.audio, sound)) < 0.3
    assert np.array_equal(given, untouched)


def test_the_high_band_is_kept_and_nothing_clips(wet):
    sound = soxr.resample(wet[: 2 * RATE], RATE, 44100)
    tone = np.sin(2 * np.pi * 12000 * np.arange(len(sound)) / 44100).astype(np.float32)
    sound = (6 * sound / np.abs(sound).max()).clip(-0.97, 0.97) + 0.02 * tone
    result = dereverberate(sound, 44100, **QUICK).audio
    assert 0.9 < np.abs(result).max() < 1
    quiet = dereverberate(sound / 4, 44100, **QUICK).audio
    assert quiet @ tone / (tone @ tone) == pytest.approx(0.005, rel=0.02)


def test_stretches_join_and_memory_grows_only_by_the_audio(dry, wet, monkeypatch):
    monkeypatch.setattr(dereverberation, "STRETCH", 3)
    peaks = []
    for repeats in (2, 6):
        sound = np.tile(wet, repeats)[: (2 * repeats + 1) * RATE]
        tracemalloc.start()
        result = dereverberate(sound, RATE, "wpe", taps=10, iterations=1).audio
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 3 * sound.nbytes
    truth = np.tile(dry, 6)[: len(sound)]
    assert si_sdr(result, truth) > si_sdr(sound, truth)


@pytest.mark.parametrize(
    ("name", "subtype"), [("é 1.WAV", "FLOAT"), ("a.flac", "PCM_24"), ("a.wav", "PCM_16")]
)
def test_the_command_keeps_a_files_kind_and_overwrites_nothing(
    name, subtype, command, wet, tmp_path
):
    source, output = tmp_path / name, tmp_path / "out" / name
    soundfile.write(source, np.stack([wet, wet / 2], 1)[:RATE], RATE, subtype)
    assert (
        command("dereverberate", source, "-o", output, "--set", "steps=2", "--set", "taps=16") == 0
    )
    assert soundfile.info(output).subtype == subtype
    np.testing.assert_allclose(
        soundfile.read(output)[0], dereverberate(source, **QUICK).audio, atol=1e-4
    )
    assert "exists already" in command("dereverberate", source, "-o", output)
    assert "is an input" in command("dereverberate", source, "-o", source, "--overwrite")


def test_bad_files_are_named_and_do_not_stop_a_folder(command, wet, tmp_path):
    soundfile.write(tmp_path / "good.wav", wet[:2000], RATE)
    soundfile.write(tmp_path / "hollow.wav", wet[:0], RATE)
    (tmp_path / "cut.flac").write_bytes(VOICE.read_bytes()[:30000])
    (tmp_path / "cut.wav").write_bytes((tmp_path / "good.wav").read_bytes()[:2000])
    (tmp_path / "text.wav").write_text("not sound")
    message = command("dereverberate", tmp_path, "-o", tmp_path / "out")
    assert all(name in message for name in ("hollow.wav", "cut.flac", "cut.wav", "text.wav"))
    assert [path.name for path in (tmp_path / "out").glob("*.*[vc]")] == ["good.wav"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("missing.wav",), {}, "no file at missing.wav"),
        ((np.zeros(99),), {}, "needs its sample_rate"),
        ((VOICE, 44100), {}, "is at 16000 Hz"),
        ((np.zeros((2, 9000)), RATE), {}, "has shape"),
        ((np.full(99, np.nan), RATE), {}, "NaN"),
        ((np.full(99, 30000.0), RATE), {}, "Scale it"),
        ((np.zeros(99, np.uint8), RATE), {}, "has type uint8"),
        ((VOICE,), {"method": "magic"}, "Unknown method"),
        ((VOICE,), {"steps": 0}, "steps cannot be 0"),
    ],
)
def test_bad_input_gets_a_message(arguments, options, message):
    with pytest.raises(InputError, match=message):
        dereverberate(*arguments, **options)


def test_a_users_own_prior_trains_and_loads(command, wet, tmp_path):
    path = tmp_path / "mine.safetensors"
    assert (
        command("train", "voice", VOICE.parent, "-o", path, "--steps", 2, "--set", "batch=1") == 0
    )
    own, shipped = (dereverberate(wet[:RATE], RATE, prior=p, **QUICK).audio for p in (path, None))
    assert np.isfinite(own).all()
    assert not np.allclose(own, shipped, atol=1e-4)


def test_training_pairs_are_finite_and_hold_echoes_besides_white_noise(dry):
    task = VoiceDenoising(VoicePrior(8), Voices([VOICE]), 1, 0)
    notes = sung(RATE, np.random.default_rng(0))
    pieces = np.stack([0 * notes, *[notes, dry[RATE : 2 * RATE]] * 8])
    with seeded(0):
        x, noisy, sigma = task.pair(torch.from_numpy(pieces))
    assert noisy.isfinite().all()
    assert not x[0].any()
    assert ((noisy - x).std((1, 2, 3)) / sigma.flatten()).max() > 1.2


def test_training_resumes_exactly(tmp_path):
    def run(name, steps):
        settings = {"batch": 2, "wider": 0.25, "progress": False, "device": "cpu"}
        return train_recipe("voice", [VOICE], tmp_path / f"{name}.safetensors", steps, **settings)

    run("broken", 1)  # the first step's rate is the same under any budget
    pairs = zip(run("broken", 3).parameters(), run("whole", 3).parameters(), strict=True)
    assert all(torch.equal(*pair) for pair in pairs)


@pytest.mark.slow
def test_without_the_extra_the_command_names_it():
    script = "import sys; sys.modules['soundfile'] = None; from cldps_lib.cli import main; main()"
    arguments = [sys.executable, "-c", script, "dereverberate", VOICE, "-o", "unused.wav"]
    run = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stderr) == (
        1,
        "cldps: this needs soundfile. Install cldps with its [audio] extra.\n",
    )


def test_the_voice_is_not_muffled(wet):
    def treble(sound):
        bands = power(analyse(torch.tensor(sound[None]))).sum((0, 2))
        return bands[64:].sum() / bands.sum()

    assert treble(dereverberate(wet, RATE, **QUICK).audio) > 0.5 * treble(wet)


@pytest.mark.parametrize("seed", [30, 31])
def test_music_and_singing_are_not_harmed_wet_or_dry(seed, room):
    sung = [sounds.singing(seed, vibrato=v, legato=legato) for v, legato in ((0.02, 0), (0, 1))]
    played = [sounds.instrument(seed), sounds.instrument(seed, struck=False), sounds.drums(seed)]
    for sound in (*played, *sung, *(in_room(voice, room) for voice in sung)):
        result = dereverberate(sound, RATE, **QUICK)
        assert np.linalg.norm(result.audio - sound) < 0.1 * np.linalg.norm(sound)
        assert "left as it was: it " in result.note


@pytest.mark.slow
def test_one_bump_does_not_make_a_wet_voice_pass_for_dry(dry, wet):
    bumped, after = wet / 8, slice(2 * RATE, None)
    bumped[8000:9600] += 0.8 * np.sin(np.arange(1600) / 5) * np.exp(-np.arange(1600) / 200)
    bumped[8000:8400] += np.random.default_rng(0).normal(0, 0.3, 400) * np.linspace(1, 0, 400)
    result = dereverberate(bumped, RATE)
    assert result.note == ""
    assert si_sdr(result.audio[after], dry[after]) > si_sdr(wet[after], dry[after]) + 1.5


@pytest.mark.parametrize("peak", [2.1, 12000])
def test_floats_beyond_full_scale_keep_their_loudness(peak, wet, tmp_path):
    loud = wet[: 2 * RATE] * 2 * peak
    soundfile.write(tmp_path / "a.wav", loud, RATE, "FLOAT")
    result = dereverberate(tmp_path / "a.wav", **QUICK)
    result.save(tmp_path / "b.wav")
    assert abs(decibels(soundfile.read(tmp_path / "b.wav")[0], loud)) < 0.1
    with pytest.raises(InputError, match="Save the recording as WAV"):
        result.save(tmp_path / "b.flac")


def test_the_command_says_why_it_left_a_recording_alone(command, tmp_path, capsys):
    assert command("dereverberate", VOICE, "-o", tmp_path / "a.wav") == 0
    assert "left as it was: it sounds dry already" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["GSM610", "IMA_ADPCM", "MS_ADPCM", "G721_32", "streamed"])
def test_compressed_and_streamed_files_are_read(kind, dry, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.flac" if kind == "streamed" else b"caf\xe9.wav")
    soundfile.write(bytes(path), dry, RATE, None if kind == "streamed" else kind)
    if kind == "streamed":  # its header lacks the count of samples, and their checksum
        path.write_bytes(path.read_bytes()[:22] + bytes(20) + path.read_bytes()[42:])
    assert si_sdr(mono(path)[: len(dry)], dry) > 10


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_tags_are_kept(suffix, dry, tmp_path):
    tags = {"title": "Café", "artist": "Me", "date": "2020", "copyright": "(c)"}
    with soundfile.SoundFile(tmp_path / "a.flac", "w", RATE, 1) as file:
        for name, text in tags.items():
            setattr(file, name, text)
        file.write(dry)
    dereverberate(tmp_path / "a.flac").save(tmp_path / f"b{suffix}")
    assert soundfile.SoundFile(tmp_path / f"b{suffix}").copy_metadata().items() >= tags.items()


def test_a_cut_rf64_and_too_long_a_recording_are_refused(dry, tmp_path):
    soundfile.write(tmp_path / "cut.wav", dry, RATE, format="RF64")
    os.truncate(tmp_path / "cut.wav", 20000)
    with pytest.raises(InputError, match="cut short"):
        dereverberate(tmp_path / "cut.wav")
    data = VOICE.read_bytes()
    (tmp_path / "long.flac").write_bytes(data[:22] + struct.pack(">I", 4 * 3600 * RATE) + data[26:])
    with pytest.raises(InputError, match="limit of 3 hours"):
        dereverberate(tmp_path / "long.flac")


def test_stretches_fade_into_each_other(monkeypatch):
    levels = iter([0.1, 0.3] * 9)
    monkeypatch.setattr(dereverberation, "STRETCH", 3)
    monkeypatch.setattr(dereverberation, "_stretch", lambda x, *_: (0 * x + next(levels), None, ""))
    result = dereverberate(np.zeros(7 * RATE, np.float32), RATE, "wpe").audio
    assert np.ptp(result) == pytest.approx(0.2)
    assert np.abs(np.diff(result)).max() < 1e-3
