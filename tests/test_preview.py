"""`vs-vsr preview`: its pixels, its server, and its page in headless Chromium."""

import io
import json
import os
import shlex
import shutil
import threading
from base64 import b64decode
from http.client import HTTPConnection
from queue import Queue
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
import vapoursynth as vs
from helpers import SAMPLE, compute_psnr, needs_ffmpeg, run_ffmpeg
from PIL import Image
from vapoursynth import core

pytest.importorskip("starlette")
pytest.importorskip("uvicorn")

from vs_vsr.cli import app
from vs_vsr.preview import regions
from vs_vsr.preview.server import PreviewServer
from vs_vsr.preview.session import PreviewSession
from vs_vsr.preview.snippets import quote_for_powershell

pytestmark = needs_ffmpeg
NAME = "-it's $(a) &lt; b.mkv" if os.name == "nt" else "-it's $(a) <img src=x>.mkv"
REGION = {"left": 480, "top": 40, "width": 96, "height": 64}
TIMEOUT_SECONDS = 60
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def input_path(tmp_path_factory):
    """Five interlaced frames, which become ten. One half is blurred, so a crop is not typical."""
    path = tmp_path_factory.mktemp("preview") / NAME
    graph = "crop=160:48,split[a][b];[b]crop=80:48:80,gblur=2[c];[a][c]overlay=80,interlace"
    run_ffmpeg("-i", SAMPLE, "-vf", graph, "-frames:v", 5, "-c:v", "ffv1", path)
    return path


@pytest.fixture(scope="module")
def server(input_path):
    servers, run_server = Queue(), PreviewServer.run
    arguments = ["preview", str(input_path), "--no-browser", "--fields", "tff", "--device", "cpu"]
    arguments += ["--size", "640x"]
    thread = threading.Thread(target=app, args=[arguments], kwargs={"standalone_mode": False})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PreviewServer, "run", lambda self: (servers.put(self), run_server(self)))
        thread.start()
        running = servers.get(timeout=TIMEOUT_SECONDS)
    yield running
    running.stop()
    thread.join()


def send_request(url, headers=None, **query):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=TIMEOUT_SECONDS)
    connection.request("GET", f"{parts.path}?{urlencode(query)}", headers=headers or {})
    return connection


def fetch(url, headers=None, **query):
    connection = send_request(url, headers, **query)
    response = connection.getresponse()
    body = response.read()
    connection.close()
    return response, body


def fetch_region(server, **query):
    response, body = fetch(f"{server.url}result", **{"first": 5, "frame": 5} | REGION | query)
    assert response.status == 200, body
    return np.array(Image.open(io.BytesIO(body))), json.loads(response.headers["Vsr-Controls"])


def test_a_region_has_the_pixels_and_the_controls_of_the_copied_command(server, cli, input_path):
    variant = {"model": "ovsr-local", "denoise": 0.25}
    snippets = json.loads(fetch(f"{server.url}snippets", **variant)[1])
    _, command, path, _, *options = shlex.split(snippets["command"])
    assert path == str(input_path)
    trim = "--start", 5, "--end", 5, "--preset", "ffv1"
    messages = cli(command, path, "frame.mkv", *options, *trim).err
    clip = core.bs.VideoSource("frame.mkv", cachemode=0).resize.Bicubic(format=vs.RGB24)
    expected = np.dstack(list(clip.get_frame(0)))[40:104, 480:576]
    pixels, controls = fetch_region(server, **variant)
    assert compute_psnr(pixels, expected) > 48
    assert f"sharpen {controls['sharpen']:.2f}, denoise 0.25" in messages
    assert compute_psnr(fetch_region(server, **variant, sharpen=1)[0], expected) < 48

    scope = {"core": core, "clip": core.std.BlankClip(None, 160, 48, vs.YUV420P8)}
    exec(snippets["script"], scope)
    assert (scope["clip"].width, scope["clip"].height) == (clip.width, clip.height)


def test_a_draft_runs_only_near_its_region_and_frame(server, monkeypatch):
    inputs, apply_filter = [], regions.FilterSpec.apply

    def record_input(self, clip, *arguments, **options):
        inputs.append((clip.width, len(clip)))
        return apply_filter(self, clip, *arguments, **options)

    monkeypatch.setattr(regions.FilterSpec, "apply", record_input)
    pixels, _ = fetch_region(server, model="tdan", quality="draft", reduction=2)
    assert (inputs, pixels.shape) == ([(56, 5)], (32, 48, 3))


def test_closing_the_connection_stops_the_network(server, monkeypatch):
    stages, check_cancellation = [], PreviewSession._check_cancellation
    has_started = threading.Event()

    def wait_for_cancellation(session, stage):
        stages.append(stage)
        if len(stages) == 2:
            has_started.set()
            session._cancellation.wait(TIMEOUT_SECONDS)
        check_cancellation(session, stage)

    monkeypatch.setattr(PreviewSession, "_check_cancellation", wait_for_cancellation)
    connection = send_request(
        f"{server.url}result", model="ovsr-global", first=5, frame=5, **REGION
    )
    assert has_started.wait(TIMEOUT_SECONDS)
    connection.close()
    fetch_region(server, model="ovsr-global")  # The cancelled graph is still usable.
    assert stages[::2][:2] == ["start", "start"]  # The first request ran a single stage.


def test_the_server_needs_its_token_and_host_and_serves_only_its_input(server, input_path):
    origin = server.url.rsplit("/", 2)[0]
    assert urlsplit(origin).hostname == "127.0.0.1"
    response, _ = fetch(server.url)
    assert response.status == 200
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]
    for url in (f"{origin}/", f"{origin}/wrong/description", f"{server.url}../server.py"):
        assert fetch(url)[0].status == 404
    assert fetch(server.url, {"Host": "other.invalid"})[0].status == 400
    assert fetch(server.launch_url)[0].headers["Location"] == server.url
    assert fetch(server.launch_url)[0].status == 404
    for change, message in (
        ({"model": str(input_path)}, b"is not offered"),
        ({"frame": 10, "first": 10}, b"frame 10 is outside"),
        ({"width": 10000}, b"exceeds the 640"),
        ({"left": -2}, b"left: "),
        ({"sharpen": 2}, b"sharpen=2"),
    ):
        query = {"model": "tdan", "first": 0, "frame": 0} | REGION | change
        response, body = fetch(f"{server.url}result", **query)
        assert (response.status, message in body) == (400, True)


def test_powershell_quoting():
    assert quote_for_powershell("C:\\a\\b.mkv") == "C:\\a\\b.mkv"
    assert quote_for_powershell("it's ‘$x’ & y") == "'it''s ‘‘$x’’ & y'"


@pytest.fixture
def page(server):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        permissions = ["clipboard-read", "clipboard-write"]
        opened = browser.new_page(viewport={"width": 510, "height": 400}, permissions=permissions)
        opened.set_default_timeout(1000 * TIMEOUT_SECONDS)
        errors = []
        opened.on("pageerror", lambda error: errors.append(error))
        yield opened
        browser.close()
    assert not errors


def read_canvas(page):
    """After the last pass of the current view has been drawn."""
    page.locator("#status", has_text="Final").wait_for()
    url = page.locator("#view").evaluate("canvas => canvas.toDataURL()")
    return np.array(Image.open(io.BytesIO(b64decode(url.partition(",")[2]))))[..., :3]


def test_the_page_works_by_keyboard(page, server):
    queries = []

    def record_query(request):
        if "/result?" in request.url:
            queries.append(dict(pair.split("=") for pair in urlsplit(request.url).query.split("&")))

    page.on("request", record_query)
    page.goto(server.url)
    page.locator("#right [name=model]").press("t")
    page.locator("#view").press("ArrowRight")
    page.keyboard.press(".")
    wiped = read_canvas(page)
    assert page.locator("h1").text_content() == NAME
    assert page.locator("img").count() == 0
    assert page.locator("#right .controls").text_content().startswith("Used: sharpen")
    query = queries[-1]
    assert (query["model"], query["frame"], query["quality"]) == ("tdan", "6", "final")
    assert (int(query["left"]), int(query["width"])) == (260, wiped.shape[1])

    for _ in range(10):
        page.keyboard.press("[")
    result, half = read_canvas(page), wiped.shape[1] // 2
    expected = fetch_region(server, **query)[0]
    assert any(np.array_equal(result, expected[row : row + len(result)]) for row in (0, 1))
    assert np.array_equal(wiped[:, half + 1 :], result[:, half + 1 :])
    assert 20 < compute_psnr(wiped[:, :half], result[:, :half]) < 60  # The source was on the left.

    page.get_by_label("Show the source").press("Space")
    page.locator("#left [name=model]").press("t")
    page.locator("#left").get_by_role("slider", name="Sharpen").press("End")
    page.locator("#left").get_by_text("Copy command").press("Enter")
    page.get_by_text("Copied").wait_for()
    assert "--model tdan --sharpen 1.0" in page.evaluate("navigator.clipboard.readText()")
    assert page.locator("#left-label").text_content().count("tdan, sharpen 1") == 1

    page.get_by_label("Show the source").press("Space")
    for key in "++l":
        page.keyboard.press(key)
    first = read_canvas(page)
    assert page.locator("#zoom").text_content() == "400%"
    assert [query["frame"] for query in queries[-10:]] == list("0123456789")
    assert any(not np.array_equal(read_canvas(page), first) for _ in range(50))
