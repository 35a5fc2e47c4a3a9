"""Listening in a notebook."""

import io

import numpy as np
import soundfile
from IPython.display import HTML

from cldps_lib.previews import data_address


def player(sound: np.ndarray, rate: int) -> HTML:
    """A player whose sound is MP3, which keeps a stored notebook small."""
    file = io.BytesIO()
    soundfile.write(file, sound, rate, format="MP3")
    return HTML(f'<audio controls src="{data_address(file.getvalue(), "audio/mpeg")}"></audio>')
