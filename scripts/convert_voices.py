"""Turn Debian's asterisk-core-sounds-*-g722 voices into a training and a test folder of FLAC files.

Usage: python scripts/convert_voices.py /usr/share/asterisk/sounds data/voices
"""

import re
import sys
from pathlib import Path

import numpy as np
import soundfile
from G722 import G722

HELD_OUT = "fr_CA_f_June"  # English and Spanish share a speaker, so neither would be a test
NOT_SPEECH = re.compile(r"silence|beep|tone|monkeys|confbridge-(join|leave)\b")


def main(source: Path, target: Path) -> None:
    for path in sorted(source.glob("??_??_?_*/**/*.g722")):
        name = path.relative_to(source)
        if NOT_SPEECH.search(name.as_posix()) or not path.stat().st_size:
            continue
        samples = np.array(G722(16000, 64000).decode(path.read_bytes()), np.int16)
        output = target / ("test" if name.parts[0] == HELD_OUT else "train") / name
        output.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(output.with_suffix(".flac"), samples, 16000)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
