"""The page of `check --html`, in a real browser."""

import json
import shutil

import pytest

from support.requirements import skip_unless_required
from support.runs import ROOT, lockstep


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        skip_unless_required("LOCKSTEP_REQUIRE_BROWSER", "found no chromium or google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_check(browser, tmp_path):
    """Returns the page and the JSON of one check. The page may log no error and load nothing else."""
    page = browser.new_page(offline=True)
    incidents = []
    page.on("pageerror", incidents.append)
    page.on("console", incidents.append)
    page.on("request", lambda request: request.is_navigation_request() or incidents.append(request))

    def open_page(*arguments, status=0):
        file = tmp_path / "check.html"
        result = lockstep("check", *arguments, "--json", "--html", file, status=status)
        page.goto(file.as_uri())
        return page, json.loads(result.stdout)

    yield open_page
    assert incidents == []


def test_the_pictures_show_the_reports_figures(open_check):
    recipe = ROOT / "recipes/deepseek-v4-small.yaml"
    page, report = open_check(recipe, "train.global_batch=32", "--ranks", 8, "--memory", "20MB")
    assert page.locator(".finding").count() == len(report["findings"])

    limit = page.locator("#memory .limit").bounding_box()
    origin = page.locator("#memory .weights").first.bounding_box()["x"]
    pixels_a_byte = (limit["x"] + limit["width"] / 2 - origin) / 20e6
    for index, stage in enumerate(report["stages"]):
        for part, size in stage["at_peak"].items():
            bar = page.locator(f"#memory .{part}").nth(index).bounding_box()
            assert bar["width"] == pytest.approx(size * pixels_a_byte, abs=1)

    for direction in ("forward", "backward"):
        assert page.locator(f"#timeline .{direction}").count() == 2 * report["micro_batches"]

    page.click("#axes [value=pipeline]")
    page.locator(".rank").nth(6).hover()
    assert page.locator(".rank:not(.outside)").all_text_contents() == ["2", "6"]
    assert page.inner_text("#rank-detail").startswith("Rank 6: expert 0, expert_shard 1")


def test_users_text_stays_text(open_check, recipe):
    markup = """<img src=x onerror="document.title='ran'"><!-- &amp; {0}"""
    named = recipe.rename(recipe.with_name(f"{markup}.yaml"))
    named.write_text(json.dumps({**json.loads(named.read_text()), f"</script>{markup}": 1}))
    page, _ = open_check(named, status=1)
    assert page.inner_text("h1") == f"{markup}.yaml on 1 rank"
    assert page.inner_text(".finding.error code") == f"</script>{markup}"
    assert page.locator("img").count() == 0
    assert page.locator("#memory").is_visible()
