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
    (home / "data").symlink_to(NOTEBOOKS.parent / "data")
    private = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    environment = os.environ | {name: str(home / name) for name in private}
    environment |= {"CLDPS_SCALE": "smoke", "JUPYTER_TOKEN": token}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--allow-root"]
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    offline += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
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


def run_notebook(lab, name, workspace):
    browser, address, token = lab
    page = browser.new_page(viewport={"width": 1300, "height": 12000})  # every cell is in view
    page.set_default_timeout(180_000)
    page.goto(f"{address}/lab/workspaces/{workspace}/tree/notebooks/{name}?token={token}")
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    return page


def close(page):
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll?.()")
    page.close()


@pytest.mark.parametrize("name", WITH_WIDGETS)
def test_moving_a_control_redraws_the_figure(lab, name, tmp_path):
    from playwright.sync_api import expect

    page = run_notebook(lab, name, f"w{name[:2]}")
    picture = page.locator("img.widget-image").first
    before = picture.get_attribute("src")
    if page.locator(".noUi-handle").count():
        page.locator(".noUi-handle").first.press("ArrowRight")
    else:
        page.locator(".widget-dropdown select").first.select_option(index=1)
    expect(picture).not_to_have_attribute("src", before, timeout=60_000)
    expect(page.locator(".jp-OutputArea-output", has_text="Traceback")).to_have_count(0)
    page.locator(".widget-vbox").first.screenshot(path=tmp_path / "widget.png")
    close(page)


def test_upload_divider_and_download(lab, photos, tmp_path):
    from playwright.sync_api import expect

    page = run_notebook(lab, "00_restore.ipynb", "upload")
    with page.expect_file_chooser() as chooser:
        page.locator("button.widget-upload").click()
    chooser.value.set_files(photos / "cat.png")
    with page.expect_download() as download:
        page.get_by_text("Download cat-restored.png").click()
    assert Image.open(download.value.path()).size == (96, 96)
    for result in (page.locator(".widget-html"), page.locator(".jp-RenderedHTML").first):
        result.locator("input[type=range]").click(position={"x": 30, "y": 30})
        before = result.get_by_alt_text("before")
        expect(before).to_have_css("clip-path", re.compile(r"inset\(0px 9\d"))
    page.locator(".widget-vbox").first.screenshot(path=tmp_path / "upload.png")
    close(page)
