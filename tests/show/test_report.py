import json
import re
import shutil
import subprocess
from base64 import b64decode
from html import escape, unescape
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from support import PENGUINS, sample

import riskfit
from riskfit import RiskfitError
from riskfit.tables import open_table

SCRIPT = "<script>document.title='run'</script>"
LEVEL = '"><img src=x onerror=alert(1)>'
NAME = "$a$ [bold]\x1b[31m\u202e{{7*7}}"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.pieces = html, [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self.pieces.append(data)

    @property
    def words(self):
        return " ".join(" ".join(self.pieces).split())

    @property
    def images(self):
        return [attributes for tag, attributes in self.tags if tag == "img"]

    def drawings(self):
        return [ElementTree.XML(b64decode(image["src"].split(",")[1])) for image in self.images]


def report(model, data, folder):
    model.report(data, folder / "report.html")
    return Page((folder / "report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def penguins(tmp_path_factory):
    model = riskfit.fit("body_mass_g ~ flipper_length_mm * species + sex", PENGUINS)
    return model, report(model, PENGUINS, tmp_path_factory.mktemp("penguins"))


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    level = pl.when(pl.col("h") == "no").then(pl.lit(LEVEL)).otherwise(pl.lit("日本" + "long" * 99))
    table = sample().with_columns(h=level, z=pl.col("x") * 2)
    table = table.rename({"y": "</title>" + SCRIPT, "x": NAME, "z": SCRIPT})
    model = riskfit.fit(f"`</title>{SCRIPT}` ~ `{NAME}` + `{SCRIPT}` + h", table)
    return model, report(model, table, tmp_path_factory.mktemp("odd"))


def test_the_page_and_the_notebook_say_all_that_the_terminal_does(penguins):
    model, page = penguins
    for view in (page, Page(model._repr_html_())):
        for line in str(model).splitlines():
            assert " ".join(line.removeprefix("- ").split()) in view.words


def test_the_answer_comes_first_then_figures_then_tables(penguins):
    page = penguins[1]
    assert page.html.index("Typical error on") < page.html.index("<img")
    assert page.html.rindex("<img") < page.html.index("<table")
    assert len(page.images) == page.html.count("<figcaption>") == 9
    assert all(len(image["alt"]) > 40 for image in page.images)
    assert "species[Adelie], sex[female]" in page.words


def test_the_largest_errors_are_listed_in_the_datas_units(tmp_path):
    table = pl.read_csv(PENGUINS, null_values="NA")
    model = riskfit.fit("log(body_mass_g) ~ flipper_length_mm", table)
    actual, predicted = table["body_mass_g"].to_numpy(), np.exp(model.predict(table))
    row = np.nanargmax(np.abs(np.log(actual / predicted)))
    expected = f"Error {row} {actual[row]:,.0f} {predicted[row]:,.0f}"
    assert expected in report(model, table, tmp_path).words


def test_the_page_needs_nothing_from_outside(penguins, odd):
    for _, page in (penguins, odd):
        links = [v for _, given in page.tags for k, v in given.items() if k in ("src", "href")]
        for node in (node for drawing in page.drawings() for node in drawing.iter()):
            links += [value for key, value in node.items() if key.endswith("href")]
            assert not node.tag.endswith("script")
        assert all(link.startswith(("data:", "#")) for link in links)
        assert not re.search(r"<script|url\(|@import|https?:", page.html)


def test_users_text_stays_text(penguins, odd):
    model, page = odd
    for view in (page, Page(model._repr_html_())):
        assert SCRIPT in view.words and r"$a$ [bold]\x1b[31m\u202e{{7*7}}" in view.words
        assert "\x1b" not in view.html and "\u202e" not in view.html
        assert {tag for tag, _ in view.tags} <= {tag for tag, _ in penguins[1].tags}
        assert not any("onerror" in attributes for _, attributes in view.tags)
    assert LEVEL in page.words
    drawn = [node.text for drawing in page.drawings() for node in drawing.findall(".//{*}text")]
    for start in ('"><img src', "日本long", "$a$ [bold]"):
        assert any(text.startswith(start) for text in drawn)


def test_the_page_is_the_same_from_a_saved_model_an_open_table_and_any_style(tmp_path):
    table = sample(3000)
    model = riskfit.fit("y ~ x", table)
    model.save(tmp_path / "model.json")
    expected, figures = report(model, table, tmp_path).html, pyplot.get_fignums()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "svg.image_inline": False}):
        settings = dict(matplotlib.rcParams)
        riskfit.load(tmp_path / "model.json").report(open_table(table, ()), tmp_path / "b")
        assert dict(matplotlib.rcParams) == settings
    assert (tmp_path / "b").read_text(encoding="utf-8") == expected
    assert pyplot.get_fignums() == figures


def test_a_wide_model_gives_a_small_page_that_says_what_it_leaves_out(tmp_path):
    table = sample(5000, levels=700)
    model = riskfit.fit("y ~ x + g", table)
    page = report(model, table, tmp_path)
    assert len(page.html.encode()) < 1e6
    assert "699 coefficients, from" in page.words and "tidy() or --json" in page.words


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ C(c)", {"cluster": "c"}, "new rows of known clusters"),
        ("y ~ poly(x, 7):C(c)", {"cluster": "g"}, "unknown"),
        ("I(1000 * y) ~ x", {"loss": "exponential"}, "Average loss on new data exp("),
        ("y ~ x", {"penalty": "lasso"}, "How the penalty was chosen"),
        ("log(w) ~ x", {"loss": "quantile:0.9"}, "90% of rows to fall below"),
        ("I(2 * c) ~ c", {}, "The fit is exact."),
    ],
)
def test_awkward_models_have_a_page(formula, options, words, tmp_path):
    page = report(riskfit.fit(formula, sample(), **options), sample(), tmp_path)
    assert words in page.words
    assert not re.search(r"\b(nan|inf|None)\b", page.words)


def test_captions_allow_for_a_constraint_and_for_a_curves_penalty(tmp_path):
    model = riskfit.fit("y ~ s(z, k=5)", sample(), decreasing="z")
    words = report(model, sample(), tmp_path).words
    assert "without the constraint that the prediction never rises" in words
    assert "Shading is a 95% interval" not in words
    assert "plus the penalty, as small as the constraint allows" in words


def test_a_refusal_loses_nothing(tmp_path):
    data, old = tmp_path / "data.csv", tmp_path / "old.html"
    sample().write_csv(data)
    old.write_text("old")
    model, before = riskfit.fit("y ~ x", data), data.read_bytes()
    for arguments, message in [
        ((data, data), "also an input"),
        ((sample(seed=1), old), "not the data"),
        ((data, tmp_path / "no" / "r.html"), "folder does not exist"),
        ((old, sample()), "data comes first"),
    ]:
        with pytest.raises(RiskfitError, match=message):
            model.report(*arguments)
    assert old.read_text() == "old" and data.read_bytes() == before
    assert sorted(tmp_path.iterdir()) == [data, old]


# A frame gives a page any width, where a headless window has a least one.
MEASURE = """<script>onload = () => {
  document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    const look = node => frame.contentWindow.getComputedStyle(node);
    const spill = node => node.scrollWidth - node.clientWidth;
    return {
      title: page.title,
      spill: Math.max(...all("html, .rf-scroll, .rf-answer").map(spill)),
      broken: all("img").filter(image => !image.naturalWidth).length,
      widths: all("img").map(image => image.width),
      columns: new Set(all("img").map(image => image.x)).size,
      answer: all(".rf-figure")[0].getBoundingClientRect().bottom,
      requests: frame.contentWindow.performance.getEntriesByType("resource").length,
      colours: [...new Set(all(".riskfit :is(td, th, p, li, b)").map(node => look(node).color))],
      outside: all("#outside, #outside *").map(n => [...look(n)].map(k => look(n)[k]).join()),
    };
  }));
}</script>"""


@pytest.fixture
def browse(tmp_path):
    """A function that measures pages, each at its width, in Chromium."""
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not installed")

    def measured(*pages):
        frames = (f'<iframe width={w} height=700 srcdoc="{escape(h)}"></iframe>' for h, w in pages)
        host = tmp_path / "host.html"
        host.write_text(f'<meta charset="utf-8">{MEASURE}{"".join(frames)}', encoding="utf-8")
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        options = ["--headless", "--no-sandbox", "--hide-scrollbars", "--dump-dom", *offline]
        command = [program, *options, f"--user-data-dir={tmp_path / 'profile'}", host.as_uri()]
        done = subprocess.run(command, capture_output=True, check=True, timeout=120)
        return json.loads("".join(Page(done.stdout.decode().partition("<body>")[2]).pieces))

    return measured


def test_the_page_fits_a_desktop_and_a_phone(penguins, odd, browse):
    pages = [(page.html, width) for _, page in (penguins, odd) for width in (1280, 360)]
    for (html, width), seen in zip(pages, browse(*pages), strict=True):
        assert seen["spill"] == seen["broken"] == seen["requests"] == 0
        assert seen["columns"] == (2 if width > 1000 else 1)
        assert 320 <= min(seen["widths"]) <= max(seen["widths"]) <= 500
        assert seen["answer"] < 700
        assert seen["title"] == unescape(re.search("<title>(.*)</title>", html)[1]) != "run"


def test_the_notebook_view_takes_the_themes_colours_and_styles_nothing_else(odd, browse):
    notebook = (
        '<!DOCTYPE html><body style="background: #111; color: rgb(230, 230, 230)"><div id=outside>'
        "<h1>a</h1><p class=rf-quiet>b</p><table><tr><th>c<td>d</table><ul><li>e</ul></div>"
    )
    view = odd[0]._repr_html_()
    unstyled = re.sub("<style>.*</style>", "", view, flags=re.DOTALL)
    seen, plain = browse((notebook + view, 900), (notebook + unstyled, 900))
    assert seen["outside"] == plain["outside"] and len(seen["outside"]) > 5
    assert seen["colours"] == ["rgb(230, 230, 230)"]
    assert seen["spill"] == 0 and seen["title"] == ""
