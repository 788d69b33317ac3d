"""Projects as people send them. test_page.py runs some of them."""

import struct

import pytest
from autofix_service.archives import BadProject, TooLarge
from autofix_service.sandbox.own_fix import as_diff
from service.helpers import problem
from service.packing import assembled, contents, tar_of, zip_of

import autofix

PROJECT = {"train.py": b"import model\n", "model.py": b"m", "conf/config.json": b"{}"}
NESTED = {f"my project/{name}": data for name, data in PROJECT.items()}
LITTER = {"__MACOSX/my project/._train.py": b"x", "my project/._model.py": b"x", ".DS_Store": b""}


@pytest.mark.parametrize(
    "given",
    [
        {"files": {"p.zip": zip_of(NESTED)}},
        {"files": {"p.zip": zip_of({"my project/": "", "__MACOSX/": ""} | NESTED | LITTER)}},
        {"files": {"p.zip": zip_of({n.replace("/", "\\"): data for n, data in NESTED.items()})}},
        {"files": {"p.tgz": tar_of(*((f"./{n}", data) for n, data in (NESTED | LITTER).items()))}},
        {"files": {}, "folder": NESTED},
    ],
    ids=["zip", "from macOS", "from PowerShell", "tar from macOS", "folder"],
)
def test_a_project_in_one_folder_runs_inside_it(given):
    project = assembled(**given)
    assert (project.folder, project.files) == ("my project", set(PROJECT))
    assert contents(project.archive) == NESTED


def test_a_zip_from_macos_keeps_its_accents():
    unflagged = zip_of({"cafXX.py": "1"}).replace(b"cafXX", "café".encode())
    assert assembled({"p.zip": unflagged}).files == {"café.py"}


@pytest.mark.parametrize(
    ("run", "folder"),
    [
        ("train.py", "top"),
        ("train.py --name top", "top"),
        ("-m top.inner", "top"),
        ("torchrun --nproc-per-node 2 train.py", "top"),
        ("absent.py", "top"),
        ("top/train.py", ""),
        ("./top/train.py", ""),
        ("-m top.train", ""),
        ("torchrun --nproc-per-node 2 top/train.py", ""),
        ("-m pytest top", ""),
        ("top/absent.py", ""),
        ("console-command --config=top/c.json", ""),
    ],
)
def test_a_command_that_names_the_folder_runs_outside_it(run, folder):
    upload = zip_of({"top/train.py": "", "top/c.json": "", "top/top/inner.py": ""})
    assert assembled({"p.zip": upload}, run.split()).folder == folder


def test_files_and_folders_lie_side_by_side_as_on_disk():
    loose = {"train.py": b"import utils", "utils.py": b"outer"}
    folder = {"models/utils.py": b"inner", "models/net.py": b""}
    project = assembled(loose, folder=folder)
    assert (project.folder, contents(project.archive)) == ("", loose | folder)


def test_an_archive_beside_a_script_is_there_both_packed_and_unpacked():
    files = {"d.zip": zip_of({"data/rows.csv": "1", "train.py": "older"}), "train.py": b"newer"}
    assert contents(assembled(files).archive) == files | {"data/rows.csv": b"1"}


def test_an_archive_in_a_subfolder_stays_packed():
    data = zip_of({"rows.csv": "1"})
    files = {"sets/d.zip": data, "weights.pt": data, "train.py": b""}
    assert contents(assembled(files).archive) == files


@pytest.mark.parametrize("is_counted_truly", [True, False])
def test_a_zip_of_too_many_entries_is_refused_before_its_directory_is_read(is_counted_truly):
    # Parsing this directory would call the zip damaged.
    directory, count = b"PK" + bytes(20 << 20), 60_000 if is_counted_truly else 1
    end = struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, count, count, len(directory), 0, 0)
    with pytest.raises(TooLarge, match="more than 50000 files"):
        assembled({"p.zip": directory + end})


def test_two_archives_that_hold_one_path_are_refused():
    with pytest.raises(BadProject, match=r"'a\.py' is empty or is used twice"):
        assembled({"1.zip": zip_of({"a.py": "1"}), "2.zip": zip_of({"a.py": "2"})})


def test_the_worker_is_told_the_folder(idle, jobs):
    parts = [("file", ("p.zip", zip_of(NESTED)))]
    job = idle.http.post("/v1/jobs", files=parts).json()["id"]
    task = jobs.start(job, "worker")
    assert (task.folder, task.run) == ("my project", ["train.py"])
    assert idle.job(job)["name"] == "my project: train.py"
    answer = idle.http.post(
        "/v1/jobs", files={"file": ("p.zip", zip_of({"t/a.py": "", "t/b.py": ""}))}
    )
    assert "scripts found: a.py, b.py" in problem(answer, 422)


def test_a_claim_of_no_change_needs_a_patch(idle):
    request = {"files": {"train.py": ""}, "options": {"unchanged": True}}
    assert "there is none" in problem(idle.http.post("/v1/jobs", json=request), 422)


def test_a_fixed_script_is_compared_with_the_file_that_it_is_a_version_of(tmp_path):
    (tmp_path / "train.py").write_bytes(b"import torch\nimport model\n")
    (tmp_path / "model.py").write_bytes(b"import torch\r\na = 1\r\nb = 2\r\n")
    diff = as_diff(b"import torch\na = 1\nb = 3", ["train.py"], tmp_path)
    assert diff.startswith(b"--- a/model.py")
    assert diff.endswith(b" a = 1\n-b = 2\n+b = 3\n")
    for given in (diff, diff.decode().encode("utf-16")):
        assert as_diff(given, ["train.py"], tmp_path) == given
    for fix, complaint in [
        (b"import torch\na = 1\nb = 2\n", r"same as model\.py"),
        (b"import torch\nb = (\n", r"neither a unified diff nor valid Python \(line 2"),
        (b"unrelated = 1\n", "shares no line"),
    ]:
        with pytest.raises(autofix.UsageError, match=complaint):
            as_diff(fix, ["train.py"], tmp_path)
