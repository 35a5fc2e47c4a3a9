"""How a result shows itself in Jupyter. It needs no widget library and no running kernel."""

import base64
import html
import io

import numpy as np
from PIL import Image

from cldps_lib.images.pictures import Pixels

SIDE = 900  # px, at most


def _small(pixels: Pixels, side: int = SIDE) -> Image.Image:
    planes = np.atleast_3d(pixels)
    colour = planes[..., :3] if planes.shape[2] >= 3 else planes[..., 0]
    image = Image.fromarray((255 * colour.clip(0, 1) + 0.5).astype(np.uint8))
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    return image


def _jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=88)
    return file.getvalue()


def data_address(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _tag(pixels: Pixels, label: str, style: str, side: int = SIDE) -> str:
    source = data_address(_jpeg(_small(pixels, side)), "image/jpeg")
    return f'<img alt="{label}" src="{source}" style="{style}">'


def outlined(pixels: Pixels, across: tuple[float, float], down: tuple[float, float]) -> str:
    """HTML for a thumbnail with a box on it, whose sides are given in percent."""
    box = f"inset:{down[0]}% {100 - across[1]}% {100 - down[1]}% {across[0]}%"
    step = max(max(pixels.shape[:2]) // 480, 1)
    return (
        '<div style="position:relative;width:fit-content">'
        + _tag(pixels[::step, ::step], "region", "display:block;margin:0", 240)
        + f'<div style="position:absolute;{box};border:2px solid yellow"></div></div>'
    )


def side_by_side(before: Pixels, after: Pixels) -> bytes:
    return _jpeg(Image.fromarray(np.hstack([np.array(_small(side)) for side in (before, after)])))


def divider(
    before: Pixels, after: Pixels, blur: Pixels | None, caption: str, actual_size: bool = False
) -> str:
    """HTML for one picture over the other, parted by a line that can be dragged.

    At their `actual_size` they scroll within a window.
    """
    width, side = round(min(640, 640 * before.shape[1] / before.shape[0])), SIDE
    fit = f"width:{width}px;max-width:100%"
    if actual_size:
        fit, side = f"width:{before.shape[1]}px", max(before.shape)
    cover = "position:absolute;left:0;top:0;width:100%;height:100%;margin:0"
    drawn = "width:160px;image-rendering:pixelated"
    return (
        '<div style="display:flex;flex-wrap:wrap;gap:12px;align-items:flex-start">'
        '<div style="max-width:100%;max-height:640px;overflow:auto">'
        f'<div style="position:relative;{fit};--at:50%">'
        + _tag(after, "after", "display:block;width:100%;margin:0", side)
        + _tag(before, "before", f"{cover};clip-path:inset(0 calc(100% - var(--at)) 0 0)", side)
        + '<div style="position:absolute;top:0;bottom:0;left:var(--at);'
        'border-left:2px solid white"></div>'
        '<input type="range" step="0.1" aria-label="Divider between before and after" '
        f'style="{cover};opacity:0;cursor:ew-resize" '
        "oninput=\"this.parentNode.style.setProperty('--at', this.value + '%')\"></div></div>"
        + ("" if blur is None else _tag(blur, "estimated blur", drawn))
        + f"</div><p>Before is on the left: drag the line. {html.escape(caption)}</p>"
    )
