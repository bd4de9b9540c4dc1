"""A real browser, and `mqtwin serve`."""

import contextlib
import http.client
import os
import shutil
import subprocess

from selenium import webdriver

from mqtwin.sandbox.layout import free_ports
from tests.rig.pair import MQTWIN
from tests.rig.waiting import eventually

_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server --window-size=1200,900"""


@contextlib.contextmanager
def browser():
    """Its log has each error of a page, such as something that could not be loaded."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    driver = shutil.which("chromedriver")
    assert program and driver, "install Chromium and its chromedriver, and put them on PATH"
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in _FLAGS.split():
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def status_of(address, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status


@contextlib.contextmanager
def serving(settings_file):
    """Yields the address."""
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def is_up():
        with contextlib.suppress(OSError):
            return status_of(address, "/health") == 200
        return False

    command = [*MQTWIN, "serve", "--listen", address, "--config", settings_file]
    with subprocess.Popen(command) as server:
        try:
            eventually(is_up)
            yield address
        finally:
            server.terminate()
    assert server.returncode == 0
