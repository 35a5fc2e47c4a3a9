"""The upload widget: restoring a photo of one's own, with controls in place of code."""

import html
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ipywidgets
from IPython.display import display

from cldps_lib.errors import DivergenceError, InputError
from cldps_lib.images import previews
from cldps_lib.images.pictures import SUFFIXES, Picture, open_picture
from cldps_lib.operators import Operator
from cldps_lib.operators.known import as_operator
from cldps_lib.restore import Result, restore

KINDS = {
    "find out": "auto",
    "shake or motion": "motion",
    "out of focus": "gaussian",
    "rotation": "rotation",
    "zoom": "zoom",
}
METHODS = ("blurfit", "cldps", "direct", "gibbsddrm", "pan", "denoised")
WHOLE = (0, 100)  # percent of a side
ADVICE = (
    "<p><b>No blur was undone.</b> If you can see some, choose its <i>kind</i>, or mark the part "
    "that should be sharp with <i>across</i> and <i>down</i>. Then press <i>Restore</i>.</p>"
)


@dataclass(frozen=True)
class Choices:
    method: str = "blurfit"
    blur: str = "auto"
    strength: float = 1.0
    across: tuple[float, float] = WHOLE
    down: tuple[float, float] = WHOLE
    operator: Operator | None = None

    def restored(self, picture: Picture, seed: int) -> Result:
        height, width = picture.pixels.shape[:2]
        (left, right), (top, bottom) = self.across, self.down
        box = (left * width / 100, top * height / 100, right * width / 100, bottom * height / 100)
        given: dict[str, Any] = {"operator": self.operator, "progress": True}
        given["region"] = None if self.across == self.down == WHOLE else box
        strengths = {
            "blurfit": {"caution": self.strength**-2},
            "cldps": {"strength": self.strength**2},
        }
        given |= strengths.get(self.method, {})
        return restore(picture, self.method, self.blur, seed=seed, **given)


def _link(name: str, data: bytes, words: str) -> str:
    address = previews.data_address(data, "application/octet-stream")
    return f'<u><a download="{html.escape(name)}" href="{address}">{html.escape(words)}</a></u>'


def _from_upload(name: str, content: bytes, read: Any) -> Any:
    """What `read` makes of an uploaded file. Its errors speak of the user's own name for it."""
    with TemporaryDirectory() as folder:
        path = Path(folder, f"upload{Path(name).suffix.lower()[:16]}")
        path.write_bytes(content)
        try:
            return read(path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), name)) from error


def _links(name: str, result: Result) -> str:
    stem, suffix = Path(name).stem, Path(name).suffix.lower()
    offered = f"{stem}-restored{suffix if suffix in SUFFIXES else '.png'}"
    links = [_link(offered, result.encode(offered), f"Download {offered}")]
    if result.operator and result.family != "none":
        with TemporaryDirectory() as folder:
            result.operator.save(path := Path(folder, "blur.safetensors"))
            links.append(_link(f"{stem}-blur.safetensors", path.read_bytes(), "Save the blur"))
    return f"<p>{' · '.join(links)}</p>"


class Upload(ipywidgets.VBox):
    """A new photo is restored at once. After a change of the controls, press Restore."""

    def __init__(self, method: str = "blurfit", blur: str = "auto", seed: int = 0) -> None:
        w = ipywidgets
        self.photo = w.FileUpload(accept=",".join(SUFFIXES), description="Your photo")
        self.blur_file = w.FileUpload(description="A saved blur")
        self.method = w.Dropdown(
            options=list(dict.fromkeys([method, *METHODS])), description="method"
        )
        kinds = KINDS | ({} if blur in KINDS.values() else {blur: blur})
        self.kind = w.Dropdown(options=kinds, value=blur, description="kind")
        self.strength = w.FloatSlider(1, min=0.4, max=1.6, step=0.2, description="strength")
        self.across, self.down = (
            w.IntRangeSlider(value=WHOLE, description=n) for n in ("across", "down")
        )
        self.keep = w.Checkbox(description="Keep this blur", disabled=True)
        self.actual = w.Checkbox(description="View at 100%")
        self.button = w.Button(description="Restore", button_style="primary", disabled=True)
        self.progress, self.page, self.outline = w.Output(), w.HTML(), w.HTML()
        self.seed, self.name, self.links = seed, "", ""
        self.picture: Picture | None = None
        self.result: Result | None = None
        self.kept: Operator | None = None

        self.photo.observe(self._photo_came, "value")
        self.blur_file.observe(self._blur_came, "value")
        self.method.observe(self._method_changed, "value")
        self.actual.observe(lambda change: self.show(), "value")
        for side in (self.across, self.down):
            side.observe(lambda change: self._show_region(), "value")
        self.button.on_click(lambda button: self.run())
        settings = [self.method, self.kind, self.strength, self.across, self.down, self.keep]
        super().__init__(
            [
                w.HBox([self.photo, self.blur_file]),
                w.HBox([w.VBox(settings), self.outline]),
                w.HBox([self.button, self.actual]),
                self.progress,
                self.page,
            ]
        )

    def _say(self, message: object) -> None:
        self.page.value = f"<p><b>{html.escape(str(message))}</b></p>"

    def _method_changed(self, change: object) -> None:
        self.strength.disabled = self.method.value not in ("blurfit", "cldps")

    def _photo_came(self, change: object) -> None:
        if self.photo.value:
            file, self.photo.value = self.photo.value[0], ()
            self.load(file.name, bytes(file.content))

    def _blur_came(self, change: object) -> None:
        if self.blur_file.value:
            file, self.blur_file.value = self.blur_file.value[0], ()
            try:
                self.kept = _from_upload(file.name, bytes(file.content), as_operator)
            except InputError as error:
                return self._say(error)
            self.keep.disabled, self.keep.value = False, True
            self.run()

    def _show_region(self) -> None:
        if self.picture:
            self.outline.value = previews.outlined(
                self.picture.pixels, self.across.value, self.down.value
            )

    def load(self, name: str, content: bytes) -> None:
        """Take a new photo, whose region is all of it, and restore it."""
        try:
            self.picture, self.name = _from_upload(name, content, open_picture), name
        except InputError as error:
            return self._say(error)
        self.across.value = self.down.value = WHOLE
        self._show_region()
        self.run()

    def run(self) -> None:
        if self.picture is None:
            return self._say("Now upload a photo.")
        controls = (self.method, self.kind, self.strength, self.across, self.down)
        choices = Choices(*(one.value for one in controls), self.kept if self.keep.value else None)  # type: ignore[call-arg]
        self._say(f"Restoring {self.name}…")
        self.result, self.button.disabled = None, True
        with self.progress:
            try:
                result = choices.restored(self.picture, self.seed)
                self.result, self.links = result, _links(self.name, result)
            except (InputError, DivergenceError) as error:
                self._say(error)
        self.progress.clear_output()
        self.button.disabled = False
        if self.result and self.result.operator and self.result.family != "none":
            self.kept, self.keep.disabled = self.result.operator, False
        self.show()

    def show(self) -> None:
        if self.result:
            advice = ADVICE * (self.result.family == "none")
            self.page.value = advice + self.result.html(self.actual.value) + self.links


def upload_widget(**options: Any) -> None:
    """Show it. `options` are the first `method`, `blur` and `seed`."""
    display(Upload(**options))
