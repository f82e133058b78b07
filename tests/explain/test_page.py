"""The command, and its page in a real browser if Playwright and Chromium are installed."""

import html
import shutil
import subprocess
import sys

import attention
import pytest

import tilewright

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!--"
SCRIPT = f"""
import numpy as np
import tilelang
import tilelang.language as T
import triton
import triton.language as tl


@tilelang.jit(target="ascend-a2")
def running_sum(X):  # {MARKUP}
    X: T.Tensor((64,), T.float32)
    Y = T.empty((64,), T.float32)
    with T.Kernel(1):
        total = T.alloc_var(T.float32)
        for i in T.Parallel(64):
            total += X[i]
            Y[i] = total
    return Y


@triton.jit
def double(X):
    tl.store(X + tl.arange(0, 64), 2 * tl.load(X + tl.arange(0, 64)))


x = np.ones(64, np.float32)
assert running_sum(x)[-1] == 64
double[(1,)](x)
"""


def explain(folder, *arguments):
    command = [sys.executable, "-m", "tilewright", "explain", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("<b>")
    (folder / "sums.py").write_text(SCRIPT)
    return explain(folder, "sums.py"), folder / "sums.html"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LD_PRELOAD", raising=False)
        with playwright.sync_playwright() as driver:
            yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """Fails a test in which the page has an error, or asks for anything but itself."""
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    yield page
    page.close()
    assert problems == []


def test_the_terminal_gives_each_kernel_s_verdict(explained):
    done, path = explained
    assert done.returncode == 0, done.stderr
    assert "running_sum (sums.py:13) on a2" in done.stdout and "double (sums.py:21) on sm_90" in done.stdout
    assert "scalar unit limits" in done.stdout and "takes a slow path" in done.stdout
    assert "<img" not in path.read_text()


@pytest.mark.parametrize(
    ("script", "arguments", "status", "message"),
    [
        ("", [], 1, "compiled no kernel"),
        ("exit(3)", [], 3, "no kernel"),
        ("", ["-o", "no/such.html"], 2, "cannot write"),
    ],
)
def test_no_page_is_left_if_there_is_nothing_to_write(tmp_path, script, arguments, status, message):
    (tmp_path / "empty.py").write_text(script)
    done = explain(tmp_path, *arguments, "empty.py")
    assert done.returncode == status and message in done.stderr
    assert not list(tmp_path.glob("*.html"))


def test_the_page_repeats_the_verdict_and_keeps_markup_as_text(explained, page):
    done, path = explained
    page.goto(path.as_uri())
    assert page.inner_text(".headline") in " ".join(done.stdout.split())
    assert MARKUP in page.inner_text("#written") and "<b>" in page.inner_text(".file")
    assert "Fall-back" in page.inner_text("#fallbacks table")
    assert page.locator("#launch canvas").count() == 1
    page.select_option("#kernels", index=1)
    assert page.inner_text("h1") == "double" and page.locator("img, #launch").count() == 0


def test_a_name_with_markup_stays_text_in_a_notebook(page):
    explanation = tilewright.compile(attention.causal_attention.get_tir(H=1, L=256, D=64), target="cuda").explain()
    for named in (explanation.kernels[0], *explanation.kernels[0]["buffers"]):
        named["name"] = MARKUP
    assert html.escape(explanation.html()) in explanation._repr_html_()
    page.set_content(explanation._repr_html_())
    frame = page.frame_locator("iframe")
    assert frame.locator("h1").inner_text() == MARKUP
    assert frame.locator("img").count() == 0


def test_lines_are_linked_and_pictures_answer_the_pointer(page, tmp_path):
    tilewright.compile(attention.causal_attention.get_tir(H=1, L=512, D=128), target="cuda").explain().save(
        tmp_path / "a.html"
    )
    page.goto((tmp_path / "a.html").as_uri())
    page.locator("#written .line", has_text="T.copy(K[").click()
    assert "tw_bulk_load" in " ".join(page.locator("#emitted .chosen").all_inner_texts())
    page.locator("#emitted .line[data-at]", has_text="tw_exp2(s[").first.click()
    assert "T.exp2(s[i, j]" in page.inner_text("#written .chosen")

    # In wgmma's accumulator, warp 1 starts at row 16, lanes go by fours down the rows, and each has two columns.
    picture = page.locator(".layouts > div", has_text="128 × 128 in registers").locator("canvas")
    picture.hover(position={"x": picture.bounding_box()["width"] * 5.5 / 128, "y": 200 * 25.5 / 128})
    tip = page.inner_text("#tip")
    row, column = map(int, tip[tip.index("[") + 1 : tip.index("]")].split(","))
    assert 16 <= row < 32 and f"(warp 1, lane {row % 8 * 4 + column % 8 // 2})" in tip

    for section, expected in ("#memory", "at address"), ("#pipelines", "of iteration"):
        canvas = page.locator(f"{section} canvas").first
        canvas.scroll_into_view_if_needed()
        tips = canvas.evaluate(
            """(canvas) => Array.from({length: 400}, (_, i) => {
                const [offsetX, offsetY] = [canvas.clientWidth * (i % 20) / 20, canvas.clientHeight * i / 400];
                canvas.onmousemove({offsetX, offsetY});
                return document.getElementById("tip").textContent;
            })"""
        )
        assert any(expected in tip for tip in tips)
