import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from cldps_lib import InputError, restore
from cldps_lib.evaluation import load_pictures, simulate
from cldps_lib.images.pictures import Picture, encode_picture, to_pixels
from cldps_lib.workbook.book import check_parameters
from cldps_lib.workbook.saving import RUN_AGAIN, WIDGET, for_strangers, without_widgets
from cldps_lib.workbook.upload import Upload


@pytest.mark.parametrize("shape", [(40, 2000), (30, 20, 2), (30, 20, 4)])
def test_a_result_shows_itself(shape):
    result = restore(np.zeros(shape))
    assert re.findall('<img alt="(.*?)"', result._repr_html_()) == [
        "after",
        "before",
        "estimated blur",
    ]
    assert Image.open(io.BytesIO(result._repr_jpeg_())).width == 2 * min(shape[1], 900)


def test_an_upload_comes_back_as_a_download_and_its_name_stays_text(photos):
    name = '"><script>é.PNG'
    (upload := Upload()).load(name, (photos / "cat.png").read_bytes())
    page = upload.page.value
    data = base64.b64decode(re.search('<a download=".*?" href="data:.*?,(.*?)"', page)[1])
    assert Image.open(io.BytesIO(data)).size == (96, 96)
    upload.load(name, b"not a picture")
    refusal = upload.page.value
    assert "cannot be read" in refusal
    assert all("<script>" not in text and "&lt;script&gt;" in text for text in (page, refusal))


def test_the_uploads_controls_change_the_result():
    first, second = simulate(load_pictures("", 2, 128), ["gaussian"])
    upload = Upload()

    def restored(**controls):
        for name, value in controls.items():
            getattr(upload, name).value = value
        upload.button.click()
        return upload.result.image

    upload.load("a.png", encode_picture(Picture(to_pixels(first.y)), "a.png"))
    usual, before = upload.result.image, upload.picture.pixels
    assert "Save the blur" in upload.page.value
    assert np.abs(restored(strength=0.4) - before).mean() < np.abs(usual - before).mean()
    marked = restored(across=(0, 50))
    assert np.array_equal(marked[:, 64:], before[:, 64:]) and not np.array_equal(marked, before)
    upload.actual.value = True
    assert "width:128px" in upload.page.value
    blur, upload.keep.value = upload.result.operator, True
    upload.load("b.png", encode_picture(Picture(to_pixels(second.y)), "b.png"))
    assert np.allclose(upload.result.draw_blur().max(), 1) and upload.across.value == (0, 100)
    assert np.allclose(upload.result.operator(second.x), blur(second.x), atol=1e-4)
    upload.keep.value = False
    upload.load("flat.png", encode_picture(Picture(np.zeros((40, 40), np.float32)), "a.png"))
    assert "No blur was undone" in upload.page.value


def test_stored_outputs_need_no_kernel_and_no_trust():
    outputs = [{"data": {WIDGET: {}}}, {"data": {"image/jpeg": "", "text/html": ""}}, {"data": {}}]
    without_widgets({"type": "notebook", "content": {"cells": [{"outputs": outputs}]}})
    kept = for_strangers([*outputs, {"name": "stderr"}])
    assert [one["data"] for one in kept] == [{"text/plain": RUN_AGAIN}, {"image/jpeg": ""}]


def test_only_declared_parameters_may_be_injected():
    declared = "import os\nimage = ''\nsteps: int = 3"
    check_parameters(["", declared, "# Parameters\nsteps = 4\nimage = 'a = 1'\n", "other = 1"])
    with pytest.raises(InputError, match=r"Unknown parameter 'imgae'\. Choose from: image, steps"):
        check_parameters(["", declared, "# Parameters\nimgae = 'a.png'\n"])
