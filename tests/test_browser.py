"""The widgets, in real JupyterLab: make test-browser. It needs Chromium on the PATH."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from cldps_lib.evaluation import load_pictures, simulate
from cldps_lib.images.pictures import Picture, save_picture, to_pixels
from cldps_lib.workbook.saving import RUN_AGAIN

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
WITH_WIDGETS = sorted(
    p.name for p in NOTEBOOKS.glob("*.ipynb") if "explore(" in p.read_text(encoding="utf-8")
)

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A browser, and the address and token of a JupyterLab on loopback."""
    from playwright.sync_api import sync_playwright

    home, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    shutil.copytree(NOTEBOOKS, home / "notebooks")
    shutil.copytree(NOTEBOOKS, home / "notebooks/fresh")  # which no test runs or saves
    (home / "data").symlink_to(NOTEBOOKS.parent / "data")
    private = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    environment = os.environ | {name: str(home / name) for name in private}
    environment |= {"CLDPS_SCALE": "smoke", "JUPYTER_TOKEN": token}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--allow-root"]
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    offline += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    offline += ["--ContentsManager.pre_save_hook=cldps_lib.workbook.saving.without_widgets"]
    server = subprocess.Popen(
        [*command, *offline, "--expose-app-in-browser"], cwd=home, env=environment
    )
    try:
        while not (found := list(home.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json"))):
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.2)
        time.sleep(1)
        with sync_playwright() as playwright:
            quiet = [
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-quic",
            ]
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=quiet
            )
            yield browser, f"http://127.0.0.1:{json.loads(found[0].read_text())['port']}", token
    finally:
        server.terminate()
        server.wait()


def open_notebook(lab, name, workspace):
    browser, address, token = lab
    page = browser.new_page(viewport={"width": 1300, "height": 12000})  # every cell is in view
    page.set_default_timeout(180_000)
    page.goto(f"{address}/lab/workspaces/{workspace}/tree/notebooks/{name}?token={token}")
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    )
    return page


def run_notebook(lab, name, workspace):
    page = open_notebook(lab, name, workspace)
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    return page


def check_reopens(lab, page, name):
    """Save it, stop its kernel, and open it again: no error shows."""
    from playwright.sync_api import expect

    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    close(page)
    page = open_notebook(lab, name, f"again{name[:2]}")
    expect(page.get_by_text(RUN_AGAIN).first).to_be_visible()
    expect(page.get_by_text(re.compile("Error displaying|Traceback"))).to_have_count(0)
    close(page)


def close(page):
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll?.()")
    page.close()


@pytest.mark.parametrize("name", WITH_WIDGETS)
def test_moving_a_control_redraws_the_figure(lab, name, tmp_path):
    from playwright.sync_api import expect

    page = run_notebook(lab, name, f"w{name[:2]}")
    picture = page.locator("img.widget-image").first
    before = picture.get_attribute("src")
    controls = page.locator(".widget-vbox", has=page.locator("img.widget-image")).first
    if controls.locator(".noUi-handle").count():
        controls.locator(".noUi-handle").first.press("ArrowRight")
    else:
        controls.locator(".widget-dropdown select").first.select_option(index=1)
    expect(picture).not_to_have_attribute("src", before, timeout=60_000)
    expect(page.locator(".jp-OutputArea-output", has_text="Traceback")).to_have_count(0)
    page.locator(".widget-vbox").first.screenshot(path=tmp_path / "widget.png")
    check_reopens(lab, page, name)


@pytest.mark.parametrize("name", sorted(path.name for path in NOTEBOOKS.glob("*.ipynb")))
def test_a_fresh_notebook_shows_its_figures_and_no_error(lab, name):
    from playwright.sync_api import expect

    page = open_notebook(lab, f"fresh/{name}", f"fresh{name[:2]}")
    expect(page.locator(".jp-RenderedImage img").first).to_be_visible()
    expect(page.get_by_text(re.compile("Error displaying|Traceback"))).to_have_count(0)
    close(page)


def test_upload_each_control_and_download(lab, tmp_path):
    from playwright.sync_api import expect

    (case,) = simulate(load_pictures("", 1, 160), ["gaussian"])
    save_picture(Picture(to_pixels(case.y)), photo := tmp_path / "soft.png")
    page = run_notebook(lab, "00_restore.ipynb", "upload")
    panel = page.locator(".widget-vbox").first
    after = panel.get_by_alt_text("after")

    def upload(button, path):
        with page.expect_file_chooser() as chooser:
            panel.get_by_text(button).click()
        chooser.value.set_files(path)

    def download(words):
        with page.expect_download() as event:
            panel.get_by_text(words).click()
        event.value.save_as(path := tmp_path / event.value.suggested_filename)
        return path

    def changes(action):
        before = after.get_attribute("src")
        action()
        panel.get_by_role("button", name="Restore").click()
        expect(after).not_to_have_attribute("src", before, timeout=60_000)
        expect(after).to_be_visible(timeout=60_000)

    upload("Your photo", photo)
    assert Image.open(download("Download soft-restored.png")).size == (160, 160)
    blur = download("Save the blur")
    panel.locator("input[type=range]").click(position={"x": 30, "y": 30})
    expect(panel.get_by_alt_text("before")).to_have_css("clip-path", re.compile(r"inset\(0px 9\d"))
    handles, menus = panel.locator(".noUi-handle"), panel.locator("select")
    changes(lambda: handles.nth(0).press("ArrowLeft"))
    changes(lambda: menus.nth(1).select_option(label="shake or motion"))
    changes(lambda: menus.nth(0).select_option(label="cldps"))
    changes(lambda: menus.nth(0).select_option(label="blurfit"))
    changes(lambda: handles.nth(2).press("PageDown"))
    changes(lambda: upload("A saved blur", blur))
    expect(panel.get_by_label("Keep this blur")).to_be_checked()
    panel.screenshot(path=tmp_path / "upload.png")
    panel.get_by_label("View at 100%").check()
    expect(after).to_have_css("width", "160px")
    close(page)
