"""The web page in headless Chromium. Set AUTOFIX_TEST_SCREENSHOTS to a folder to keep pictures."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from service.helpers import OTHER_TOKEN, TOKEN, Service
from service.packing import contents, zip_of
from service.scripts import ASKING, BROKEN, ENDLESS

from autofix import Choice, Finding, Location, Report
from autofix.model.advice import Advice
from autofix.model.report import Agreement, Attempt, Check, Run, Verification

HTML = "<img src=x onerror=alert(1)><b id=injected>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PHONE = {"width": 390, "height": 800}
# A script that starts like this runs only from inside its folder.
NEEDY = "import json, helper\njson.load(open('config.json'))\n"
BESIDE = {"helper.py": "", "config.json": "{}"}
WATCH_LONGER = Advice("watch-longer")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    """A page that must raise no error, open no dialog and ask no other host for anything."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    faults, addresses = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: addresses.append(request.url))
    yield page
    assert page.locator("img, #injected, main script").count() == 0
    page.close()
    assert faults == []
    assert all(url.removeprefix("blob:").startswith(addresses[0]) for url in addresses)


def enter(page, service, token=TOKEN):
    page.goto(service.url)
    page.get_by_label("API token").fill(token)


def submit(page):
    """Send the form, and return the id of the new job."""
    before = page.url
    page.locator("#submit").click()
    page.wait_for_url(lambda url: url != before)
    return page.url.partition("#")[2]


def outcome(page):
    expect(page.locator("#cancel")).to_be_hidden(timeout=180_000)
    page.locator("#report > *").first.wait_for(timeout=180_000)
    return page.locator("#state").text_content()


def drop(page, *paths):
    """Drag these from the desktop. Only the browser itself can make such an event."""
    data = {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1}
    browser = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 40, "data": data})
    expect(page.locator("#names")).to_contain_text(paths[-1].name)


def downloaded(page, label, name=None):
    with page.expect_download() as download:
        page.get_by_role("button", name=label).last.click()
    assert name in (None, download.value.suggested_filename)
    return download.value.path().read_bytes()


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def git_apply(folder, patch):
    subprocess.run(["git", "apply"], cwd=folder, input=patch, check=True)


def shown(page, service, jobs, report, **fields):
    """Open a job that ended with `report`."""
    job = service.submit({"train.py": ""}, **fields)
    jobs.finish(job, report)
    enter(page, service)
    page.goto(f"{service.url}/#{job}")
    expect(page.locator("#summary")).not_to_be_empty()


def picture(page, name):
    if folder := os.environ.get("AUTOFIX_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def test_the_example_goes_from_paste_to_patch(page, cluster, tmp_path):
    enter(page, cluster)
    picture(page, "start")
    page.get_by_text("Use an example").click()
    expect(page.get_by_label("Training script")).not_to_have_value("")
    example = page.get_by_label("Training script").input_value()
    page.get_by_label("Training script").fill(example.rstrip())
    job = submit(page)
    expect(page.locator("#progress li").nth(1)).to_be_attached()
    picture(page, "running")

    assert outcome(page) == "fixable"
    picture(page, "report")
    expect(page.locator("#vitals h3")).to_contain_text("loss")
    expect(page.locator("mark.cause").first).to_contain_text("state")
    expect(page.locator(".diff .added", has_text="detach").first).to_be_attached()
    verification = cluster.job(job)["report"]["verification"]
    evidence = page.locator(".card", has=page.get_by_role("heading", name="Evidence"))
    assert evidence.locator(".bar.good").count() == len(verification["parameters"]) == 6
    assert evidence.locator(".graph circle").count() == len(verification["graph_sizes"]) > 1

    page.reload()
    patch = downloaded(page, "Download the patch")
    assert patch == cluster.http.get(f"/v1/jobs/{job}/patch").content
    git_apply(written(tmp_path, {"train.py": example}), patch)
    mended = page.get_by_label("Mended train.py").first.input_value()
    assert mended == (tmp_path / "train.py").read_text()


@pytest.mark.slow
def test_a_dropped_folder_is_mended_and_read_again_for_the_next_job(page, cluster, tmp_path):
    script = f"{HTML} é.py"
    files = BESIDE | {script: (NEEDY + BROKEN).rstrip().replace("\n", "\r\n")}
    project = written(tmp_path / "my project", files)
    enter(page, cluster)
    drop(page, project)
    page.locator("#submit").click()
    expect(page.get_by_role("alert")).to_contain_text("Command: say which script")
    page.get_by_label("Command").fill(f"'{script}'")
    submit(page)
    assert outcome(page) == "fixable"
    picture(page, "folder")
    expect(page.locator(".code figcaption").first).to_contain_text(f"{script}:8")
    for part in (".code", ".diff"):
        expect(page.locator(part).first).to_contain_text("</pre><script>alert(1)</script>")
    assert page.title() == "autofix"

    git_apply(project, downloaded(page, "Download the patch"))
    assert downloaded(page, "Download the mended") == (project / script).read_bytes()
    submit(page)
    expect(page.locator("#state")).to_have_text("healthy", timeout=180_000)


def test_a_module_that_is_added_as_advised_is_sent_with_the_pasted_script(page, cluster, tmp_path):
    """The import is in the loop, behind the fault."""
    enter(page, cluster)
    page.get_by_label("Training script").fill(f"{BROKEN}    import model\n")
    submit(page)
    assert outcome(page) == "unfixed"
    expect(page.locator("#summary")).to_contain_text("the script imports model")
    expect(page.locator("#summary .advice")).to_contain_text("add its file or folder")

    drop(page, written(tmp_path, {"model.py": ""}) / "model.py")
    expect(page.get_by_label("Send the pasted script too")).to_be_checked()
    submit(page)
    expect(page.locator("#state")).to_have_text("fixable", timeout=180_000)


def sent(jobs, job):
    task = jobs.start(job, "worker")
    jobs.cancel(job)
    return task.folder, task.run, contents(task.archive)


def test_dropped_files_and_folders_are_sent_as_they_lie_on_disk(page, idle, jobs, tmp_path):
    files = {"train.py": b"t", "utils.py": b"outer", "models/utils.py": b"inner"}
    written(tmp_path, files)
    enter(page, idle)
    page.get_by_label("Training script").fill("an older script")
    drop(page, tmp_path / "train.py", tmp_path / "utils.py", tmp_path / "models")
    expect(page.get_by_label("Send the pasted script too")).not_to_be_checked()
    assert sent(jobs, submit(page)) == ("", ["train.py"], files)


def test_two_folders_get_a_command_that_exists_and_data_alone_has_no_script(
    page, idle, jobs, tmp_path
):
    files = {"code/train.py": b"t", "code/net.py": b"", "data/data.csv": b"1,2"}
    written(tmp_path, files)
    enter(page, idle)
    drop(page, tmp_path / "data" / "data.csv")
    page.locator("#submit").click()
    expect(page.get_by_role("alert")).to_contain_text("There is no script")
    page.get_by_role("button", name="Remove data.csv").click()
    drop(page, tmp_path / "code", tmp_path / "data")
    expect(page.locator("#scripts option")).to_have_count(2)
    offered = {option.get_attribute("value") for option in page.locator("#scripts option").all()}
    assert offered == {"code/train.py", "code/net.py"}
    assert sent(jobs, submit(page)) == ("", ["code/train.py"], files)


def test_files_that_a_reload_lost_must_be_added_again(page, idle, jobs, tmp_path):
    project = written(tmp_path / "top", {"train.py": "new"})
    enter(page, idle)
    page.get_by_label("Training script").fill("old")
    drop(page, project)
    page.reload()
    expect(page.locator("#names")).to_contain_text("top was lost in the reload: add it again")
    page.locator("#submit").click()
    expect(page.get_by_role("alert")).to_contain_text("Add it again")
    drop(page, project)
    expect(page.locator("#names")).to_contain_text("(1 file)")
    assert sent(jobs, submit(page)) == ("top", ["train.py"], {"top/train.py": b"new"})


def test_a_job_that_is_not_open_or_is_deleted_elsewhere_shows_its_true_state(page, idle, jobs):
    first, second = (idle.submit({"train.py": ""}, name=name) for name in ("first", "second"))
    jobs.start(first, "worker")
    enter(page, idle)
    page.goto(f"{idle.url}/#{second}")
    badge = page.locator("#jobs li", has_text="first").locator(".badge")
    expect(badge).to_have_text("running")
    jobs.finish(first, Report(status="healthy"))
    expect(badge).to_have_text("healthy")

    expect(page.locator("#state")).to_have_text("queued")
    idle.http.delete(f"/v1/jobs/{second}")
    expect(page.locator("#state")).to_have_text("deleted")
    expect(page.locator("#jobs")).not_to_contain_text("second")
    expect(page.locator("#problem")).to_be_hidden()


def test_a_service_that_is_stopped_is_said_to_be_unreachable(page, tmp_path):
    with Service(tmp_path, arguments=["--no-worker"]) as service:
        job = service.submit({"train.py": ""})
        enter(page, service)
        page.goto(f"{service.url}/#{job}")
        expect(page.locator("#state")).to_have_text("queued")
        service.kill()
        expect(page.locator("#summary")).to_contain_text("cannot be reached")
        expect(page.locator("#state, #jobs .badge")).to_have_text(["unknown"] * 2)
        service.start()
        expect(page.locator("#state, #jobs .badge")).to_have_text(["queued"] * 2)


def paste(page, text):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.get_by_label("Training script").focus()
    page.keyboard.press("ControlOrMeta+V")


def test_a_question_about_a_crlf_script_is_answered_on_a_phone(page, cluster, tmp_path):
    page.set_viewport_size(PHONE)
    enter(page, cluster)
    source = ASKING.replace("\n", "\r\n")
    paste(page, source)
    job = submit(page)
    expect(page.locator("#progress li").first).to_be_in_viewport()
    assert outcome(page) == "question"
    expect(page.locator("mark.cause").first).to_be_in_viewport()
    for label in page.locator(".code .label").all():
        assert label.evaluate("label => label.getBoundingClientRect().right") <= PHONE["width"]
    picture(page, "question")

    report = Report.from_json(cluster.job(job)["report"])
    assert report.question.replace("`", "") in page.locator("#choices h2").text_content()
    assert page.locator(".choice").count() == len(report.choices) > 1
    for choice, section in zip(report.choices, page.locator(".choice").all(), strict=True):
        points = section.locator(".loss polyline").get_attribute("points").split()
        assert len(points) == len(choice.verification.losses) > 1
        name = f"autofix-choice-{choice.number}.patch"
        patch = downloaded(page, f"Download choice {choice.number}", name)
        assert patch == choice.patch
        git_apply(written(tmp_path, {"train.py": source}), patch)
        mended = section.get_by_label("Mended train.py").input_value()
        assert mended == (tmp_path / "train.py").read_text()


def test_a_fix_is_judged_as_a_whole_script_or_as_a_diff_with_its_own_name(page, cluster):
    enter(page, cluster)
    page.get_by_label("Training script").fill(BROKEN)
    page.get_by_label("Judge my fix").check()
    page.get_by_label("My fix", exact=True).fill(BROKEN.replace("score += 1", "score = score + 1"))
    submit(page)
    assert outcome(page) == "accepted"
    expect(page.locator("#verdict")).to_have_text("Your fix passed verification")
    expect(page.locator("#output")).not_to_contain_text("before any edit")

    above, old = BROKEN.splitlines()[4:6]
    diff = f"--- a/src/rnn.py\n+++ b/src/rnn.py\n@@ -5,2 +5,2 @@\n {above}\n-{old}\n"
    page.get_by_label("My fix", exact=True).fill(f"{diff}+    score.data += 1")
    submit(page)
    expect(page.locator("#verdict")).to_have_text("Your fix failed verification", timeout=180_000)
    expect(page.locator("#title")).to_have_text("rnn.py")
    picture(page, "judged")


def test_a_chosen_folder_leaves_out_environments_and_is_chosen_again_once_changed(
    page, idle, jobs, tmp_path
):
    clutter = {".git/HEAD": "", "env/pyvenv.cfg": "", "env/lib/a.py": "", "__pycache__/a.pyc": ""}
    project = written(tmp_path / "top", {"train.py": "old", "data/rows.csv": "1"} | clutter)

    def files_of(job):
        folder, run, files = sent(jobs, job)
        assert (folder, run) == ("top", ["train.py"])
        return files

    enter(page, idle)
    drop(page, project)
    assert files_of(submit(page)) == {"top/train.py": b"old", "top/data/rows.csv": b"1"}
    page.get_by_role("button", name="Remove top").click()
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Choose a folder").click()
    chooser.value.set_files(project)
    first = submit(page)
    assert files_of(first) == {"top/train.py": b"old", "top/data/rows.csv": b"1"}

    (project / "train.py").write_text("newer")
    os.utime(project / "train.py", (1, 1))
    with page.expect_file_chooser() as chooser:
        page.locator("#submit").click()
    expect(page.get_by_role("alert")).to_contain_text("top has changed on disk")
    chooser.value.set_files(project)
    page.wait_for_url(lambda url: first not in url)
    assert files_of(page.url.partition("#")[2])["top/train.py"] == b"newer"


def test_html_in_every_field_of_a_forged_report_stays_text(page, idle, jobs):
    place = Location(path=HTML, line=2, cell=3, label=HTML, source=HTML)
    attempts = (Attempt(title=HTML, reason=HTML, diff=HTML),)
    finding = Finding(rule=HTML, severity="error", message=HTML, cause=place, related=(place,))
    finding = replace(finding, fix=HTML, notes=(HTML,), rejected=attempts, alternatives=attempts)
    verification = Verification(
        evidence="reference",
        summary=HTML,
        reference=HTML,
        checks=(Check(name=HTML, passed=False, detail=HTML),),
        parameters=(Agreement(name=HTML, difference=0.2, agrees=False, step=2),),
        graph_sizes=((1, 10), (2, 20), (3, 30)),
    )
    run = Run(python=HTML, torch=HTML, device=HTML, notes=(HTML,), traceback=HTML)
    report = Report(
        status="rejected", summary=HTML, findings=(finding,), verification=verification, run=run
    )
    choice = Choice(number=1, title=HTML, when=HTML, evidence=(HTML,), diff=HTML)
    report = replace(report, question=HTML, choices=(choice,))
    job = idle.submit({"train.py": ""}, name=HTML, patch="x")
    jobs.add_event(job, HTML)
    jobs.finish(job, report)

    page.emulate_media(color_scheme="dark")
    page.set_viewport_size(PHONE)
    enter(page, idle)
    page.goto(f"{idle.url}/#{job}")
    expect(page.locator("#verdict")).to_have_text("Your fix failed verification")
    assert page.locator("#output").text_content().count(HTML) == 31
    expect(page.locator(".agreement")).to_contain_text("off by 2e-1, step 2")
    expect(page.locator("#jobs a").first).to_have_text(HTML)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    picture(page, "phone")


def test_advice_is_in_the_pages_terms_and_a_scripts_own_words_stay_whole(page, idle, jobs):
    summary = "The script exited saying: no GPU here; choose another with --python."
    shown(page, idle, jobs, Report(status="unfixed", summary=summary, run=Run(remedy=WATCH_LONGER)))
    expect(page.locator("#summary")).to_contain_text(summary)
    assert "--" not in "".join(page.locator(".advice").all_text_contents())
    expect(page.locator(".advice").last).to_contain_text("Judge my fix")
    picture(page, "advice")
    page.locator("#summary").get_by_text("Watch until it fails or ends").click()
    expect(page.locator("#until-error")).to_be_focused()


def test_a_diff_keeps_its_blank_lines(page, idle, jobs):
    diff = "--- a/train.py\n+++ b/train.py\n@@ -1,3 +1,3 @@\n a\n \n-b\n+c\n"
    shown(page, idle, jobs, Report(status="fixable", summary="Mended.", diff=diff))
    assert len({line.bounding_box()["height"] for line in page.locator(".diff .line").all()}) == 1


def test_enter_in_the_token_field_shows_the_jobs_and_no_error(page, idle):
    idle.submit({"train.py": ""})
    enter(page, idle)
    page.keyboard.press("Enter")
    expect(page.locator("#jobs li").first).to_be_visible()
    expect(page.locator("#problem")).to_be_hidden()


def test_a_zip_of_too_many_entries_is_refused(page, idle, tmp_path):
    written(tmp_path, {"p.zip": zip_of({f"{number}.py": "" for number in range(30)})})
    enter(page, idle)
    drop(page, tmp_path / "p.zip")
    page.locator("#submit").click()
    expect(page.get_by_role("alert")).to_contain_text("more than 20 files")


def test_the_form_says_what_is_wrong_and_sends_only_what_it_shows(page, idle, jobs):
    def refused():
        page.locator("#submit").click()
        return expect(page.get_by_role("alert"))

    enter(page, idle, "wrong")
    page.get_by_label("Training script").fill(ENDLESS)
    refused().to_have_text("The service does not know this token.")
    page.get_by_label("API token").fill(TOKEN)
    page.get_by_label("Command").fill(f"'../{HTML}.py'")
    refused().to_contain_text(f"../{HTML}.py")

    page.get_by_text("More options").click()
    page.get_by_label("Backward passes to watch").fill("0")
    page.get_by_label("Watch until it fails or ends").check()
    page.get_by_text("More options").click()
    refused().to_contain_text("Backward passes to watch: ")
    page.get_by_label("Backward passes to watch").fill("3")
    page.get_by_label("Judge my fix").check()
    page.get_by_label("My fix", exact=True).fill("left behind")
    page.get_by_label("Find a fix").check()

    page.get_by_label("Command").fill("python fit.py -- --name 'two words'")
    job = submit(page)
    expect(page.locator("#unserved")).to_contain_text("No worker serves the cpu queue")
    picture(page, "waiting")
    task = jobs.start(job, "worker")
    assert (task.run, task.patch) == (["fit.py", "--name", "two words"], None)
    assert task.options == {"steps": 3, "until_error": True}
    expect(page.locator("#unserved")).to_be_hidden()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#state")).to_have_text("cancelled")


def test_a_pasted_script_outlives_the_example_and_a_reload(page, idle):
    enter(page, idle)
    source = page.get_by_label("Training script")
    source.fill(ENDLESS)
    page.reload()
    expect(source).to_have_value(ENDLESS)
    page.get_by_text("Use an example").click()
    expect(source).not_to_have_value(ENDLESS)
    page.reload()
    page.get_by_text("Bring my script back").click()
    expect(source).to_have_value(ENDLESS)


def test_every_job_can_be_reached_and_deleted_and_another_token_sees_none(page, idle):
    oldest, *_ = (idle.submit({"train.py": ""}, name=f"try {number}") for number in range(12))
    enter(page, idle)
    page.keyboard.press("Tab")
    page.get_by_text("Show older jobs").click()
    page.get_by_role("link", name="try 0").click()
    expect(page.locator("#title")).to_have_text("try 0")
    page.get_by_role("button", name="Delete").click()
    assert idle.job(oldest)["state"] == "queued"
    page.get_by_role("button", name="Erase for good").click()
    expect(page.get_by_role("link", name="try 0")).to_have_count(0)
    expect(page.locator("#job")).to_be_hidden()
    assert idle.job(oldest)["status"] == 404

    page.get_by_role("link", name="try 1", exact=True).click()
    expect(page.locator("#title")).to_have_text("try 1")
    page.get_by_label("API token").fill(OTHER_TOKEN)
    expect(page.locator("#job")).to_be_hidden()
    expect(page.locator("#jobs")).not_to_contain_text("try")
    expect(page.locator("#problem")).to_be_hidden()


def test_the_reference_lists_every_route(page, idle):
    page.goto(idle.url)
    page.get_by_role("link", name="API").click()
    for path, methods in idle.http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            expect(page.get_by_text(f"{method.upper()} {path}", exact=True)).to_be_visible()
    picture(page, "docs")
    assert "" not in page.locator("th + td").all_text_contents()[-150:]

    page.goto(idle.url)
    page.goto(f"{idle.url}/docs#Verification")
    expect(page.locator("#Verification")).to_be_in_viewport()
    losses = page.locator("#Verification tr", has_text="losses")
    expect(losses).to_contain_text("list of [integer, number]")
