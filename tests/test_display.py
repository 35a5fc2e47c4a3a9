import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from cldps_lib import InputError, restore
from cldps_lib.workbook.book import check_parameters
from cldps_lib.workbook.widgets import restored_page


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
    page = restored_page(name, (photos / "cat.png").read_bytes())
    data = base64.b64decode(re.search('<a download=".*?" href="data:.*?,(.*?)"', page)[1])
    assert Image.open(io.BytesIO(data)).size == (96, 96)
    refusal = restored_page(name, b"not a picture")
    assert "cannot be read" in refusal
    assert all("<script>" not in text and "&lt;script&gt;" in text for text in (page, refusal))


def test_only_declared_parameters_may_be_injected():
    declared = "import os\nimage = ''\nsteps: int = 3"
    check_parameters(["", declared, "# Parameters\nsteps = 4\nimage = 'a = 1'\n", "other = 1"])
    with pytest.raises(InputError, match=r"Unknown parameter 'imgae'\. Choose from: image, steps"):
        check_parameters(["", declared, "# Parameters\nimgae = 'a.png'\n"])
