"""Have a Piper voice read a text into a folder of FLAC files, as one more speaker for the prior.

Usage, after `pip install piper-tts`, with a model from huggingface.co/rhasspy/piper-voices:
python scripts/speak_voices.py en_US-john-medium.onnx book.txt data/voices/train 5
"""

import sys
from pathlib import Path

import soundfile
import soxr
from piper_tts import PiperVoice, SynthesisConfig

RATE = 16000
UNHURRIED = SynthesisConfig(length_scale=1.1, volume=0.7)


def main(model: Path, text: Path, target: Path, minutes: float) -> None:
    folder, seconds = target / model.stem, 0.0
    folder.mkdir(parents=True, exist_ok=True)
    sentences = PiperVoice.load(model).synthesize(" ".join(text.read_text().split()), UNHURRIED)
    for number, sentence in enumerate(sentences):
        sound = soxr.resample(sentence.audio_float_array, sentence.sample_rate, RATE)
        soundfile.write(folder / f"{number:04}.flac", sound, RATE)
        seconds += len(sound) / RATE
        if seconds >= 60 * minutes:
            break


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), float(sys.argv[4]))
