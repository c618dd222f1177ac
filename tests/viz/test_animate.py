import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from viz.pictured import AWKWARD_LABELS, neuron_loss, tutorial_cost

import tinygrad_perceptron as tp


def diamond():
    x = tp.Value(2, "x")
    h = (x * x).named("h")
    return (h**2).named("a") + (3 * h).named("b")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on any script error, and on any request but for the file itself."""
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    yield page
    page.close()
    assert trouble == []


def show(page, root, folder):
    page.goto(tp.animate(root).save(folder / "steps.html").as_uri())


def card(page, title):
    return page.locator(".node", has=page.get_by_text(title, exact=True))


def numbers(page, title):
    return card(page, title).locator("text").all_text_contents()[2::2]


def test_the_sentences_hold_the_arithmetic():
    sentences = [frame["sentence"] for frame in tp.animate(neuron_loss()[0]).frames]
    assert sentences[4:7] == [
        "ŷ = σ(z) = σ(0.8) = 0.69",
        "r = y − ŷ = 1 − 0.69 = 0.31",
        "L = r² = 0.31² = 0.09612",
    ]
    assert sentences[10] == "∂L/∂z = ∂L/∂ŷ · ∂ŷ/∂z = (−0.6201) × 0.2139 = −0.1326"


def test_a_shared_gradient_adds_up_before_it_moves_on(page, tmp_path):
    show(page, diamond(), tmp_path)
    assert numbers(page, "h = x·x") == ["", ""]
    place, seen = card(page, "h = x·x").bounding_box(), []
    for _ in range(11):
        page.click("#next")
        seen.append((numbers(page, "h = x·x")[1], numbers(page, "x")[1]))
    assert seen[-5:] == [("", ""), ("3 + …", ""), ("11", ""), ("11", "22 + …"), ("11", "44")]
    assert card(page, "h = x·x").bounding_box() == pytest.approx(place, abs=0.5)
    page.click("#back")
    assert numbers(page, "x") == ["2", "22 + …"]


def test_the_keys_reach_both_ends(page, tmp_path):
    show(page, tutorial_cost()[0], tmp_path)
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#sentence") == "w·(−2) = 0.5·(−2) = −1"
    page.keyboard.press("End")
    page.keyboard.press("ArrowRight")
    assert (numbers(page, "w"), numbers(page, "b")) == (["0.5", "−1.462"], ["0.5", "0.004046"])
    page.keyboard.press("Home")
    assert numbers(page, "w") == ["0.5", ""]


def test_play_runs_to_the_end_and_can_be_paused(page, tmp_path):
    page.clock.install(time=0)
    page.clock.pause_at(1000)
    show(page, diamond(), tmp_path)
    page.click("#play")
    page.keyboard.press("Space")
    page.clock.run_for(60_000)
    assert page.inner_text("#status") == "forward pass · 2 of 12"
    page.click("#play")
    page.clock.run_for(60_000)
    assert (page.inner_text("#status"), page.inner_text("#play")) == ("backward pass · 12 of 12", "Play")


def test_two_players_in_a_notebook_keep_apart_and_show_labels_as_typed(page):
    awkward = tp.total([tp.exp(tp.Value(0, label)) for label in AWKWARD_LABELS])
    page.set_content(tp.animate(awkward)._repr_html_() + tp.animate(diamond())._repr_html_())
    first, second = page.frames[1:]
    assert set(AWKWARD_LABELS) <= set(first.locator("text").all_text_contents())
    first.click("#sentence")
    for label in AWKWARD_LABELS:
        page.keyboard.press("ArrowRight")
        assert f"exp({label}) = exp(0) = 1" in first.inner_text("#sentence")
    assert second.inner_text("#status") == "forward pass · 1 of 12"


def test_what_cannot_be_animated_is_refused(tmp_path):
    with pytest.raises(ValueError, match="up to 150 values, but this graph has 201"):
        tp.animate(tp.total(map(tp.Value, range(200))))
    w = y = tp.Value(1)
    for _ in range(100):
        y = y - w
    with pytest.raises(ValueError, match="too tangled"):
        tp.animate(y)
    with pytest.raises(ValueError, match=r"\.html"):
        tp.animate(w).save(tmp_path / "steps.gif")
    assert list(tmp_path.iterdir()) == []


def test_an_edge_that_is_one_of_several_routes_has_its_own_symbol():
    w = tp.Value(0.4, "w")
    assert [frame["sentence"].split(". ")[0] for frame in tp.animate(w * w + w).frames[-4:]] == [
        "∂f/∂(w·w) = ∂f/∂f · ∂f/∂(w·w) = 1 × 1 = 1",
        "∂f/∂w gains ∂f/∂f · (∂f/∂w)₁: 0 + 1 × 1 = 1",
        "∂f/∂w gains ∂f/∂(w·w) · (∂(w·w)/∂w)₁: 1 + 1 × 0.4 = 1.4",
        "∂f/∂w gains ∂f/∂(w·w) · (∂(w·w)/∂w)₂: 1.4 + 1 × 0.4 = 1.8",
    ]
