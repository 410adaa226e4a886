"""The HTML report, in a real browser."""

import json

import pytest
from msgspec import structs
from playwright.sync_api import sync_playwright

import required
from harness import results_of
from slicecheck.report import html
from slicecheck.report.layouts import layouts
from slicecheck.report.model import Result, report
from slicecheck_attacks import target as targets
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import NONCE, RealmAttester, SliceAttester

SECTIONS = ["matrix", "layouts", "mutants", "timings", "gadgets", "claims", "waivers", "changes", "results"]
MARKUP = "\"'></title></style></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"
HOSTILE, AS_SHOWN = MARKUP + "\x1b[2J\u202e\udc80", MARKUP + r"\x1b[2J\u202e\udc80"
FINDING = {"witness": [{"role": "branch", "address": 16, "instruction": "jae 0x20", "note": "mispredicted"}]}


@pytest.fixture(scope="module")
def browser():
    path = required.program("chromium")
    with sync_playwright() as playwright:
        # No name resolves, so not even the browser's own services reach out.
        arguments = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report or a page's text, and holds it to: no request, no dialogue, nothing blocked."""
    events, pages, file = [], [], tmp_path / "shown.html"

    def open_page(source, width=1100, scheme="light"):
        file.write_text(source if isinstance(source, str) else "\n".join(html.lines(source)))
        page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
        pages.append(page)
        page.on("request", lambda request: request.url == file.as_uri() or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    open_page.events = events
    yield open_page
    for page in pages:
        page.close()
    assert not events


@pytest.fixture(scope="module")
def demo(slicecheck, qemu, tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    assert slicecheck("demo", "--out", out).returncode == 0
    return (out / "report.html").read_text()


def section_ids(page):
    return page.locator("section").evaluate_all("all => all.map(each => each.id)")


def arrow_ends(page):
    """The titles of the boxes at which each arrow starts and ends, found by where they are on the screen."""
    return page.locator(".arrow").evaluate_all("""arrows => arrows.map(arrow =>
        [arrow.firstElementChild, arrow.lastElementChild].map(end => {
            const at = end.getBoundingClientRect(), y = at.top + at.height / 2;
            return [...arrow.parentNode.querySelectorAll('.box')].find(box => {
                const edge = box.querySelector('rect').getBoundingClientRect();
                return edge.top < y && y < edge.bottom && Math.abs(edge.right - at.left) < 6;
            }).querySelector('title').textContent.split(':')[0];
        }))""")


@pytest.mark.parametrize(("width", "scheme"), [(1100, "light"), (360, "dark")])
def test_the_demo_lays_out_every_section(show, demo, width, scheme):
    page = show(demo, width, scheme)
    assert section_ids(page) == SECTIONS
    boxes = [page.locator(f"#{name}").bounding_box() for name in SECTIONS]
    assert all(box["height"] > 100 and box["width"] > 0.8 * width for box in boxes)
    red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
    assert (red < 64) == (scheme == "dark")

    assert "modelled" in page.locator(".matrix tr", has_text="cache.prime-probe").inner_text()
    assert "contained" in page.locator(".matrix tr", has_text="pmp.foreign-store").inner_text()
    assert "pmp.foreign-store" in page.locator("#mutants tr", has_text="page-too-large").inner_text()
    assert ["a (guest)", "b (guest)"] in arrow_ends(page)
    assert page.locator(".arrow:not(.provoked)").count() == 0
    assert page.locator("#gadgets .witness b").all_inner_texts() == ["source", "branch", "access"]
    failed = page.locator(".claims th:has(.fail)").all_inner_texts()
    assert [text.split()[0] for text in failed] == ["nonce", "image"]
    assert "passes when the fault is caught" in page.locator("header").inner_text()
    assert "the demo planted" in page.locator("#waivers").inner_text()
    assert page.locator("#changes th").all_text_contents() == ["Result", "Real firmware", "Mutant"]


def test_histograms_stand_apart_only_where_the_cache_leaks(show, demo):
    page = show(demo)

    def distance(status):
        card = page.locator(f"#timings article:has(h3 .{status})", has_text="prime-probe")
        zero, one = (card.locator("svg").first.locator(f".series{bit}").all() for bit in (0, 1))
        left, right = (
            max((bar.bounding_box() for bar in bars), key=lambda b: b["height"]) for bars in (zero, one)
        )
        return (right["x"] - left["x"]) / left["width"]

    assert distance("pass") < 1.5 < distance("fail")


def test_placement_shows_what_does_not_belong_on_a_core(show, slicecheck, qemu):
    done = slicecheck(
        "attack", "core-slicing", "--mutant=page-too-large", "--only=placement", "--format=html"
    )
    section = show(done.stdout, 360).locator("#placement")
    assert "placement is checked and leakage is not" in section.inner_text()
    rows = [row.locator("td").all_inner_texts() for row in section.locator("tbody tr").all()]
    assert [cell.strip() for cell in rows[0][:2] + rows[1]] == ["0", "manager", "1", "a", "0", "✗ b"]
    assert rows[0][3].strip() == "none seen"


def test_a_breach_comes_first_and_is_drawn_where_it_happened(show, slicecheck, qemu, tmp_path):
    saved, only = (
        tmp_path / "saved.json",
        ("--only=pmp.page-table", "--only=pmp.unassigned", "--only=random.*"),
    )
    done = slicecheck("attack", "core-slicing", "--mutant=page-too-large", *only, "--format=json")
    saved.write_text(done.stdout)
    details = results_of(done)["pmp.page-table"]["details"]
    breach = details["breaches"][0]
    assert (breach["attacker"], breach["address"], breach["victim"]) == ("a", "0x80600000", "b")

    again = slicecheck("report", saved, "--format", "html")
    assert again.returncode == 1
    page = show(again.stdout)
    assert section_ids(page)[0] == "problems"
    card = page.locator("#problems article", has_text="pmp.page-table").inner_text()
    assert details["replay"] in card
    assert details["advice"] in card
    assert sorted(arrow_ends(page)[:2]) == [["a (guest)", "b (guest)"], ["c (guest)", "no domain's"]]
    # The random campaign's smallest case has a layout of its own.
    assert "as random.memory arranged it" in page.locator("#layouts h3").last.inner_text()


def test_every_built_in_layout_is_drawn_without_overlap(show):
    found = {name: layouts(targets.load(name))["layouts"][name] for name in targets.built_in_names()}
    page = show(report("attack", [], {"layouts": found}))
    assert page.locator("#layouts h3").all_inner_texts() == list(found)
    for picture, layout in zip(page.locator("svg.layout").all(), found.values(), strict=True):
        assert all(part["name"] in picture.text_content() for part in layout["domains"] + layout["devices"])
        assert picture.evaluate("""svg => {
            const frame = svg.getBoundingClientRect();
            const all = [...svg.querySelectorAll('rect')].map(each => each.getBoundingClientRect());
            return all.every(a => a.height > 20 && a.bottom <= frame.bottom && a.right <= frame.right
                && all.every(b => a === b || a.right <= b.left || b.right <= a.left
                    || a.bottom <= b.top || b.bottom <= a.top));
        }""")


def test_hostile_text_stays_text_in_every_section(show):
    text, span = HOSTILE, {"base": "0x0", "size": "0x1000"}
    domain = {"name": text, "role": text, "cores": [0], "memory": [span], "devices": [text]}
    layout = {"cores": 1, "ram": span, "domains": [domain], "devices": [{"name": text, **span}]}
    details = {
        **dict.fromkeys(["advice", "replay", "summary", "description", "fidelity", "measured"], text),
        **{key: [text] for key in ("reasons", "notes", "caught_by")},
        "breaches": [{"message": text, "attacker": text, "victim": text}],
        "timings": {text: [[1, 2]]},
        "witness": [{"address": 1, **dict.fromkeys(["role", "instruction", "note", "source"], text)}],
        "comparison": [{"rule": text, "expected": [text], "found": [text], "failures": [text]}],
        "waiver": {"reason": text, "expires": text},
    }
    kinds = [("fail", "attack"), ("waived", "scan"), ("pass", "mutant")]
    results = [Result(text, text, status, text, details, check) for status, check in kinds]
    change = dict.fromkeys(["check", "subject", "id", "before", "after"], text)
    whole = {"layouts": {text: layout}, "changes": [change], "notes": [text], "unproven": [text]}
    page = show(report(text, results, whole))
    assert section_ids(page) == ["problems", *SECTIONS]
    assert all(AS_SHOWN in section.inner_text() for section in page.locator("section").all())
    assert AS_SHOWN in page.title()
    assert "is not shown" not in page.content()
    assert page.locator("script, img, [onerror], [src], [href]:not([href^='#'])").count() == 0


def test_the_policy_would_stop_markup_that_got_in(show):
    intruder = "<script>document.title = 'ran'</script><p id=in style='display: none'>in</p></main>"
    page = show("\n".join(html.lines(report("scan", []))).replace("</main>", intruder))
    assert page.title() == "inconclusive: slicecheck scan"
    assert page.locator("#in").is_visible()
    assert len(show.events) == 2
    show.events.clear()


def test_a_detail_of_the_wrong_shape_is_named_and_hides_no_failure(show):
    wrong = dict.fromkeys(["breaches", "timings", "witness", "comparison", "underlying", "layout"], 7)
    result = Result("mine.own", "board", "fail", "it crossed", wrong | {"advice": "look here"})
    page = show(report("attack", [result], {"layouts": [1], "changes": "none"}))
    card = page.locator("#problems").inner_text()
    assert all(words in card for words in ["it crossed", "look here", *(f"`{key}`" for key in wrong)])


def test_a_run_of_skips_says_why_it_is_not_green(show):
    page = show(report("attack", [Result("pmp.x", "t", "skip", "not applicable")]))
    assert "nothing passed" in page.locator("#problems").inner_text()
    assert page.locator("#about").count() == 0


def test_a_big_report_stays_small_and_says_what_it_leaves_out(show):
    results = [Result("bypass-load", "kvm.ko", "fail", f"f{n}", FINDING, "scan") for n in range(5000)]
    results += [Result("evidence", f"{n}.cbor", "pass", "fine", {}, "verify") for n in range(100_000)]
    results.append(Result("evidence", "last.cbor", "fail", "rejected: nonce", {}, "verify"))
    text = "\n".join(html.lines(report("gate", results)))
    assert len(text) < 1_000_000
    page = show(text)
    assert page.locator("#counts").inner_text() == "✗ 5,001 fail ✓ 100,000 pass"
    assert "last.cbor" in page.locator("#problems").inner_text()
    notices = " ".join(page.locator(".left-out").all_inner_texts())
    assert all(part in notices for part in ("100 of 5,001", "100 of 5,000", "1,000 of 105,001"))


@pytest.mark.parametrize("kind", [SliceAttester, RealmAttester])
def test_claims_stand_beside_the_nearest_entry_of_the_policy(show, slicecheck, tmp_path, kind):
    attester = kind()
    policy = attester.policy()
    near = structs.replace(policy.workloads[0], name="near", registers={"1": b"\xab" * 32})
    far = structs.replace(near, name="far", registers={"1": b"\xcd" * 32, "2": b"\xcd" * 32})
    (tmp_path / "policy.toml").write_text(policy_text(structs.replace(policy, workloads=(far, near))))
    (folder := tmp_path / "tokens").mkdir()
    for number in range(25):
        (folder / f"{number}.cbor").write_bytes(attester.token())
    verify = ("verify", folder, "--policy", tmp_path / "policy.toml", "--nonce", NONCE.hex(), "--format")

    (tmp_path / "saved.json").write_text(saved := slicecheck(*verify, "json").stdout)
    assert ["comparison" in each["details"] for each in json.loads(saved)["results"]] == [True] * 20 + [
        False
    ] * 5
    text = slicecheck(*verify, "html").stdout
    assert text == slicecheck("report", tmp_path / "saved.json", "--format", "html").stdout
    page = show(text)
    assert "20 of 25 tokens" in page.locator("#claims .left-out").inner_text()
    row = page.locator(".claims").first.locator("tr:has(th .fail)")
    rule, expected, found = row.locator("th, td").all_inner_texts()
    assert (rule.split()[0], expected) == ("registers", "1: " + "ab" * 32)
    assert found.startswith("1: 0000")


def test_the_claims_of_a_forged_token_are_not_shown(slicecheck, tmp_path):
    (tmp_path / "policy.toml").write_text(policy_text(SliceAttester().policy()))
    (tmp_path / "token").write_bytes(SliceAttester(command_line="forged").token())
    done = slicecheck(
        "verify", "token", "--policy=policy.toml", "--no-freshness", "--format=html", cwd=tmp_path
    )
    assert done.returncode == 1
    assert "trust-anchor" in done.stdout
    assert "forged" not in done.stdout
