"""A real browser, and the parts of the page in it."""

import json
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from triton_compat.reports.publish import publish

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module", name="browser")
def browser_fixture():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module", name="tab")
def tab_fixture(browser):
    return browser.new_page(viewport={"width": 1440, "height": 900})


@pytest.fixture(name="show")
def show_fixture(tab, tmp_path):
    """Publishes results, or takes a folder, and opens its page. It must raise no error, and load nothing else."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(results, address="", **gates):
        folder = results if isinstance(results, Path) else tmp_path
        if folder is not results:
            publish(results, folder, **gates)
        tab.goto("about:blank")
        tab.goto((folder / "index.html").as_uri() + address)
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def cases(tab):
    return tab.locator("#table tr.case th").all_text_contents()


def cell(tab, name, column):
    return (
        tab.locator("#table tr.case", has=tab.locator(f"th[title$={json.dumps(name, ensure_ascii=False)}]"))
        .locator("td")
        .nth(column)
    )


def opened(tab, name, column):
    cell(tab, name, column).click()
    expect(tab.locator("#panel h3")).to_contain_text(name)
    return tab.locator("#panel")


def address(tab):
    return {key: value for key, (value,) in parse_qs(urlsplit(tab.url).fragment).items()}


def plotted(panel, title):
    lines = panel.locator("figure", has_text=title).locator("tr").all()
    return [line.locator("th, td").all_text_contents() for line in lines]


def luminance(colour):
    channels = [int(each) / 255 for each in colour.removeprefix("rgb(").removesuffix(")").split(",")]
    linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(*colours):
    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)
