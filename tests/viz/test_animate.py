import io
import os
import re
import shutil

import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright
from viz.pictured import AWKWARD_LABELS, X, Y, neuron_loss, perceptron, tutorial_cost, two_outputs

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
    assert sentences[10].splitlines() == [
        "Local slope: ∂ŷ/∂z = ŷ(1 − ŷ) = 0.2139",
        "∂L/∂z = ∂L/∂ŷ · ∂ŷ/∂z = (−0.6201) × 0.2139 = −0.1326",
    ]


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


PHONE, TURNED, DESKTOP = ({"width": w, "height": h} for w, h in [(390, 844), (844, 390), (1920, 1080)])
IS_ALL_IN_SIGHT = """() => {
  const box = selector => document.querySelector(selector).getBoundingClientRect();
  const within = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
  const sentence = document.querySelector("#sentence"), screen = new DOMRect(0, 0, innerWidth, innerHeight);
  return sentence.scrollHeight <= sentence.clientHeight && sentence.scrollWidth <= sentence.clientWidth
    && within(box("#sentence"), screen) && within(box("nav"), screen) && within(box("main"), screen)
    && within(box(".node.now"), box("main"));
}"""


def four_samples():
    model = perceptron()
    return tp.mse([model(x) for x in X], Y)


@pytest.mark.parametrize("size", [PHONE, TURNED, DESKTOP], ids=["phone", "turned", "desktop"])
def test_every_sentence_and_its_card_are_in_sight(page, tmp_path, size):
    page.set_viewport_size(size)
    show(page, four_samples(), tmp_path)
    stage = page.locator("main").bounding_box()
    for _ in range(47):
        assert page.evaluate(IS_ALL_IN_SIGHT), page.inner_text("#status")
        page.keyboard.press("ArrowRight")
    assert page.inner_text("#status") == "backward pass · 47 of 47"
    assert page.locator("main").bounding_box() == stage


def test_turning_the_phone_keeps_the_card_in_sight(page, tmp_path):
    page.set_viewport_size(PHONE)
    show(page, four_samples(), tmp_path)
    for _ in range(23):
        page.keyboard.press("ArrowRight")
    for size in (TURNED, PHONE):
        page.set_viewport_size(size)
        page.wait_for_function(IS_ALL_IN_SIGHT, timeout=5000)


def test_text_grows_on_a_projector(page, tmp_path):
    page.set_viewport_size(DESKTOP)
    show(page, four_samples(), tmp_path)
    assert page.locator("#sentence").evaluate("e => parseFloat(getComputedStyle(e).fontSize)") >= 30
    assert page.get_by_text("w₁", exact=True).bounding_box()["height"] >= 20


@pytest.mark.parametrize("size", [PHONE, DESKTOP], ids=["phone", "desktop"])
@pytest.mark.parametrize(("scheme", "brightness"), [("light", 1), ("dark", 0)])
def test_the_page_follows_the_systems_theme(page, tmp_path, size, scheme, brightness):
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=scheme)
    show(page, diamond(), tmp_path)
    pixels = imread(io.BytesIO(page.screenshot()))[..., :3].mean(axis=2)
    assert pixels.mean() == pytest.approx(brightness, abs=0.15)
    assert pixels.max() - pixels.min() > 0.7


def test_space_presses_the_focused_button_and_otherwise_plays(page, tmp_path):
    show(page, diamond(), tmp_path)
    page.keyboard.press("End")
    page.locator("#back").press("Space")
    assert (page.inner_text("#status"), page.inner_text("#play")) == ("backward pass · 11 of 12", "Play")
    page.keyboard.press("Home")
    page.locator("#position").press("Space")
    assert page.inner_text("#play") == "Pause"


def test_a_screen_reader_hears_the_step_and_no_internal_names(page, tmp_path):
    show(page, diamond(), tmp_path)
    page.locator("#position").fill("3")
    assert page.inner_text("#status") == "forward pass · 3 of 12"
    assert page.get_attribute("#position", "aria-valuetext") == "forward pass · 3 of 12"
    tree = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    heard = " ".join(node.get(key, {}).get("value", "") for node in tree for key in ("name", "description"))
    assert page.inner_text("#sentence") in heard
    assert not re.search(r"card\d|elbow|grad \d|Local slope", heard)


@pytest.mark.parametrize("size", [PHONE, TURNED], ids=["phone", "turned"])
def test_a_saved_svg_fits_the_window(page, tmp_path, size):
    page.set_viewport_size(size)
    page.goto(tp.draw(two_outputs()).save(tmp_path / "network.svg").as_uri())
    box = page.evaluate("document.querySelector('.graph').getBoundingClientRect().toJSON()")
    assert box["left"] >= -1
    assert box["top"] >= -1
    assert max(box["right"] / size["width"], box["bottom"] / size["height"]) == pytest.approx(1, abs=0.01)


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
    lines = [frame["sentence"].splitlines()[1] for frame in tp.animate(w * w + w).frames[-4:]]
    assert [line.split(". ")[0] for line in lines] == [
        "∂f/∂(w·w) = ∂f/∂f · ∂f/∂(w·w) = 1 × 1 = 1",
        "∂f/∂w gains ∂f/∂f · (∂f/∂w)₁: 0 + 1 × 1 = 1",
        "∂f/∂w gains ∂f/∂(w·w) · (∂(w·w)/∂w)₁: 1 + 1 × 0.4 = 1.4",
        "∂f/∂w gains ∂f/∂(w·w) · (∂(w·w)/∂w)₂: 1.4 + 1 × 0.4 = 1.8",
    ]
