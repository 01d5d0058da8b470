"""The HTML page in Chromium."""

import os
import shutil

import pytest

from tests.report import records

pytestmark = pytest.mark.integration

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)
_VISIBLE = """
return [...document.querySelectorAll(arguments[0])]
  .filter((e) => e.checkVisibility() && e.getBoundingClientRect().width > 0).map((e) => e.textContent);
"""
# Of each element that holds text: its colour, and the first background behind it.
_COLOURS = """
const behind = (e) => {
  const colour = getComputedStyle(e).backgroundColor;
  return colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
};
return [...document.querySelectorAll("h1, h2, h4, b, p, a, td, th, pre, summary")]
  .map((e) => [getComputedStyle(e).color, behind(e)].map((colour) => colour.match(/\\d+/g).map(Number)));
"""
_READABLE_CONTRAST = 4.5  # WCAG's level AA


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in (*_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):  # it will not start as root otherwise
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    def open_page(runs, width=1200, scheme="light", scripts=True):
        path = tmp_path / "report.html"
        path.write_text(records.render_diff(records.diff(runs), "html"))
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [preference]})
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        browser.get(path.as_uri())
        return browser

    return open_page


def visible(page, selector):
    return [" ".join(text.split()) for text in page.execute_script(_VISIBLE, selector)]


def choose(page, name, value):
    page.find_element("css selector", f"select[name={name}] option[value='{value}']").click()


def test_the_page_is_whole_and_asks_for_nothing(show):
    page = show(records.upgrade())
    assert page.find_element("tag name", "body").text.startswith("Regression: 5 broke, 4 slower.")
    assert visible(page, "h2") == ["Environments", "Backends", "Speed", "Findings", "Error", "Cells"]
    assert visible(page, ".beside td.warn, .beside td.bad") == ["3.7.0", "wrong 1/4", "error", "slower"]
    assert len(visible(page, "svg .interval")) == 16 + 11
    assert "forward: register spills grew from 0 to 400 bytes" in visible(page, "article li")
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert page.get_log("browser") == []


def test_filters(show):
    page = show(records.upgrade())
    choose(page, "kind", "broke")
    assert visible(page, "h4") == ["broke sdpa_cudnn: 1 cell", "broke flex: 4 cells"]
    choose(page, "kind", "")
    choose(page, "backend", "triton")
    assert visible(page, "h4") == ["slower triton: 4 cells"]
    assert len(visible(page, "svg .interval")) == 8
    page.find_element("name", "words").send_keys("x2048x")
    assert len(visible(page, ".member")) == len(visible(page, ".searched tbody tr")) == 1
    assert visible(page, "output") == ["Filtered: 1 of 9 findings shown."]
    assert visible(page, "h1") == ["Regression: 5 broke, 4 slower."]


def test_without_scripts_only_the_filters_are_missing(show):
    page = show(records.upgrade(), scripts=False)
    assert visible(page, "form") == []
    assert len(visible(page, "article")) == 3
    assert len(visible(page, "svg")) == 1


def test_long_names_do_not_widen_a_narrow_screen(show):
    old, new = records.many(3, "e" * 300)
    new.environment.name = "n" * 200
    page = show([old, new, *records.upgrade()], width=360)
    assert page.execute_script("return document.documentElement.scrollWidth") <= 360


def luminance(colour):
    red, green, blue = (((part / 255 + 0.055) / 1.055) ** 2.4 if part > 10 else part / 3294.6 for part in colour[:3])
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_readable(show, scheme):
    for colours in show(records.upgrade(), scheme=scheme).execute_script(_COLOURS):
        text, paper = (luminance(colour) + 0.05 for colour in colours)
        assert (text / paper if scheme == "dark" else paper / text) >= _READABLE_CONTRAST, colours


def test_markup_in_an_error_is_shown_not_run(show):
    markup = "</pre><img src=x onerror='document.title=1'><script>document.title=1</script>"
    page = show(records.many(1, markup))
    assert f"error: {markup}" in visible(page, "pre")
    assert page.title == "attnbench: old -> new"


def test_ten_thousand_findings_stay_short_and_can_be_searched(show):
    page = show(records.many(10_000, "one cause"))
    assert page.execute_script("return document.documentElement.scrollHeight") < 5000
    page.find_element("name", "words").send_keys("x777x")
    choose(page, "backend", "kernel7")
    assert visible(page, ".member > summary") == ["kernel7 2x16x777x64-bf16-fwd"]
