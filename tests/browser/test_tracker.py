"""Drives `mrstream ui` in headless Chromium.

Run with pytest, in a Python that has playwright; MRSTREAM is the path of the binary.
"""

import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

BINARY = os.environ["MRSTREAM"]
HTML_INJECTION = "\"><script>document.title='run'</script><img src=x>"


@pytest.fixture
def page(tmp_path, monkeypatch):
    """Yield the job list page. Teardown fails on external requests, console output or injected elements."""
    monkeypatch.setenv("MRSTREAM_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    expect.set_options(timeout=30_000)
    with subprocess.Popen([BINARY, "ui"], stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            url = server.stdout.readline().strip()
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            errors = []

            def record_external_request(request):
                if not request.url.startswith(url.split("?")[0]):
                    errors.append(request.url)

            page.on("request", record_external_request)
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", lambda message: errors.append(message.text))
            page.goto(url)
            yield page
            assert errors == []
            assert page.locator("script").count() == 1 and page.locator("img").count() == 0
        finally:
            server.kill()


def test_page_updates_when_running_job_finishes(page, tmp_path):
    (tmp_path / "in").write_text("a\nb\n")
    expect(page.locator("#running")).to_contain_text("No job is running")
    with subprocess.Popen([BINARY, "-m", "until [ -e go ]; do sleep 0.05; done; cat", "-o", "out", "in"]):
        try:
            page.locator("#running").get_by_role("link", name="1").click()
            expect(page.locator("#overview .badge")).to_have_text("running")
            expect(page.locator("#progress")).to_contain_text("1 running")
        finally:
            (tmp_path / "go").touch()
    expect(page.locator("#overview .badge")).to_have_text("succeeded")
    expect(page.locator("#flow")).to_contain_text("2 records")
    expect(page.locator("#timeline canvas")).to_be_visible()
    expect(page.locator("#counters")).to_contain_text("Reduce input groups2")
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("#completed tbody tr")).to_have_count(1)


def test_failed_job_shows_escaped_bad_record_and_log(page, tmp_path):
    (tmp_path / "in").write_text(f"fine\n{HTML_INJECTION}\nfine\n")
    mapper = """awk '/<script>/ { print "cannot read " $0 > "/dev/stderr"; exit 3 }'"""
    subprocess.run([BINARY, "-m", mapper, "in"], check=False)
    expect(page.locator("#failed")).to_contain_text("/<script>/")
    page.locator("#failed tbody tr").click()
    expect(page.locator("#failure")).to_contain_text("in:2")
    expect(page.locator("#failure .record")).to_have_text(HTML_INJECTION)
    page.get_by_role("button", name="Open its log").click()
    expect(page.locator("dialog pre")).to_have_text(f"cannot read {HTML_INJECTION}")
    assert page.title() == "Job 1 · mrstream"


def test_hot_key_is_escaped(page, tmp_path):
    (tmp_path / "in").write_text(f"{HTML_INJECTION}\t1\n" * 90_000 + "".join(f"{key}\t1\n" for key in range(60_000)))
    subprocess.run([BINARY, "-r", "uniq", "-R", "4", "-o", "out", "in"], check=True)
    page.locator("#completed tbody tr").click()
    expect(page.locator("#partitions tbody tr").first).to_contain_text(HTML_INJECTION)
    expect(page.locator("#advice")).to_contain_text(f'One key accounts for 60% of the records ("{HTML_INJECTION}")')


def test_pipeline_page_lists_steps_and_rounds(page):
    subprocess.run([BINARY, "example", "kmeans"], check=True)
    subprocess.run([BINARY, "run", "kmeans/pipeline.toml"], check=True)
    page.locator("#completed tbody tr").click()
    expect(page.locator("#steps tbody tr").last).to_contain_text("the output has not changed")
    page.locator("#steps tbody tr").nth(1).click()
    expect(page.locator("h1")).to_have_text("centroids, round 2")
    expect(page.locator("#flow")).to_contain_text("assign.py")
