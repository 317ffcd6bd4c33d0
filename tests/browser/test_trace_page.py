"""Opens the page of `mrstream trace --html` in headless Chromium, and selects keys in it.

Run with pytest, in a Python that has playwright; MRSTREAM is the path of the binary.
"""

import os
import shutil
import subprocess

from playwright.sync_api import sync_playwright

HTML_INJECTION = "\"><script>document.title='run'</script>"


def test_selected_key_is_highlighted_and_html_is_escaped(tmp_path):
    binary = os.environ["MRSTREAM"]
    subprocess.run([binary, "example", "wordcount"], cwd=tmp_path, check=True)
    (tmp_path / "wordcount/input/more.txt").write_text(f"Cart {HTML_INJECTION}\n")
    job_arguments = (
        "-m wordcount/map.py -c wordcount/reduce.py -r wordcount/reduce.py --lines-per-task 1 -R 2 wordcount/input"
    )
    subprocess.run([binary, "trace", "--html", "page.html", *job_arguments.split()], cwd=tmp_path, check=True)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())

        def get_highlighted_records():
            return [section.locator(".lit").all_inner_texts() for section in page.locator("section").all()]

        page.get_by_text("Car -> [").click()
        input_lines = ["Car Car River", "Deer Car Beer"]
        assert get_highlighted_records() == [
            input_lines,
            input_lines,
            ["Car→1"] * 3,
            ["Car→2", "Car→1"],
            ["Car -> [1, 2]"],
            ["Car→3"],
        ]
        page.get_by_text(f"{HTML_INJECTION} -> [1]").click()
        assert [len(section) for section in get_highlighted_records()] == [1] * 6
        page.get_by_text(f"{HTML_INJECTION} -> [1]").click()
        assert not any(get_highlighted_records())
        assert page.title() == "mrstream trace" and len(requests) == 1
