"""A trial sees its own writes, and the user's files never do."""

import ctypes
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import pytest
from runner.helpers import TRAIN, bare_environment, finished, project, snapshot, write

CARELESS = """
import glob, io, logging, os, pathlib, shutil, sqlite3, tarfile, tempfile, zipfile
import numpy as np, safetensors.torch, torch

assert open("train.log").read() == "old\\n" and os.listdir("runs/latest") == ["notes.txt"]
os.rename("runs/latest", "runs/previous")
assert glob.glob("runs/*/*") == ["runs/previous/notes.txt"]
shutil.rmtree("runs")
pathlib.Path("runs/latest").mkdir(parents=True)
assert os.listdir("runs/latest") == []
shutil.copy2("train.log", "runs/latest")
logging.basicConfig(filename="train.log", format="%(message)s")
logging.warning("new")
assert pathlib.Path("train.log").read_text() == "old\\nnew\\n"

ones = torch.ones(2)
for path in ("model.pt", pathlib.Path("runs/latest/model.pt")):
    torch.save(ones, path)
    assert torch.load(path).equal(ones) and torch.load(str(path), mmap=True).equal(ones)
torch.jit.save(torch.jit.script(torch.nn.ReLU()), "model.pt")
assert torch.jit.load("model.pt")(ones).equal(ones)
safetensors.torch.save_file({"w": ones}, "model.pt")
assert safetensors.torch.load_file("model.pt")["w"].equal(ones)

array = np.arange(3.0)
np.save("a.npy", array), np.savez("a.npz", a=array), np.savetxt("a.txt.gz", array)
array.tofile("a.bin"), np.savetxt("train.log", array)
np.memmap("a.bin", "float64", "r+")[0] = 7
assert np.load("a.npy")[2] == np.load("a.npz")["a"][2] == np.loadtxt("a.txt.gz")[2] == 2
assert np.fromfile("a.bin")[0] == 7 and np.loadtxt("train.log")[1] == 1

table = os.path.expanduser("~/results/table.csv")
os.symlink(table, "link")
open("link", "a").write(",3")
assert open(table).read() == "1,2,3"
os.chmod("helper.py", 0o600), os.utime("statistics.py", (0, 0)), os.truncate("train.py", 0)
with tempfile.NamedTemporaryFile(dir="."), tempfile.NamedTemporaryFile(delete=False) as partial:
    partial.write(b"moved")
shutil.move(partial.name, table)
assert io.FileIO(table).read() == b"moved" and io.FileIO("helper.py", "w").write(b"") == 0
sqlite3.connect("runs/db").execute("create table t (x)")
with tarfile.open("all.tar", "w") as tar, zipfile.ZipFile("all.zip", "w") as archive:
    tar.add("runs"), archive.write("runs/db")
assert os.system("rm -rf ~/results && mkdir -p out/deep; cp *.py out/deep") == 0
assert not os.path.exists(table)
os.chdir("out/deep")
assert os.getcwd().endswith("my project/out/deep") and os.path.exists("statistics.py")
print("done")
"""


def test_a_careless_script_changes_nothing_and_each_trial_starts_afresh(either):
    before = snapshot(either.root.parent)
    assert either.prints(CARELESS) == either.prints(CARELESS) == ["done"]
    assert snapshot(either.root.parent) == before


def test_the_outcome_says_which_protection_was_in_force(overlay, fallback):
    assert (overlay.run("").isolation, fallback.run("").isolation) == ("overlay", "interpreter")


def test_data_is_not_copied_when_it_is_read_or_renamed(either):
    source = """
        import os, subprocess
        os.rename("data", "moved")
        assert len(open("moved/big.bin", "rb").read()) == 1 << 24
        print(subprocess.getoutput(f"du -skx {os.environ['AUTOFIX_TRIAL']}").split()[-2])
    """
    (either.root / "data").mkdir()
    (either.root / "data/big.bin").write_bytes(b"x" * (1 << 24))
    try:
        assert int(either.prints(source)[0]) < 4096
    finally:
        (either.root / "data/big.bin").unlink()


CACHES = (
    TRAIN
    + """
import os, pathlib, shutil
hub, models = pathlib.Path(torch.hub.get_dir()), pathlib.Path.home() / ".cache/huggingface/hub"
"""
)


def test_what_the_set_up_downloads_is_kept_and_nothing_else_reaches_a_cache(anywhere):
    source = """
(hub / "weights").write_text("fetched")
(models / "bert/blobs").mkdir(parents=True)
(models / "bert/blobs/1").write_text("fetched")
(models / "bert/model").symlink_to("blobs/1")
(hub / "kept").write_text("replaced")
os.rename(hub / "old", hub / "renamed")
unfinished = open(hub / "unfinished", "w")
train()
torch.save(model.state_dict(), hub / "weights"), torch.save(model.state_dict(), hub / "head.pt")
shutil.rmtree(models)
"""
    cache = anywhere.root.parent / ".cache"
    write(cache, {"torch/hub/old/rows": "rows"})
    anywhere.prints(CACHES + source)
    files = {str(p.relative_to(cache)): p.read_text() for p in cache.rglob("*") if p.is_file()}
    files.pop("torch/hub/renamed/rows", "")  # Without privileges, renaming a folder copies it.
    assert files == {
        "torch/hub/kept": "",
        "torch/hub/old/rows": "rows",
        "torch/hub/weights": "fetched",
        "huggingface/hub/bert/blobs/1": "fetched",
        "huggingface/hub/bert/model": "fetched",
    }
    assert not [path for path in cache.rglob("renamed") if not any(path.iterdir())]
    assert anywhere.prints(CACHES + "print((hub / 'weights').read_text())") == ["fetched"]


def test_an_edited_set_up_adds_nothing_to_a_cache(either):
    before = snapshot(either.root.parent)
    either.prints(CACHES + "(hub / 'edited').write_text('other'); train()", as_given=False)
    assert snapshot(either.root.parent) == before


def test_other_processes_shared_memory_is_left_alone(anywhere):
    segment = SharedMemory(create=True, size=4)
    source = f"""
        import os
        from multiprocessing.shared_memory import SharedMemory
        segment = SharedMemory({segment.name!r})
        print(bytes(segment.buf[:4]))
        segment.buf[:4] = b"lost"
        segment.unlink()
        os.system("echo lost > /dev/shm/{segment.name}; rm -f /dev/shm/{segment.name} | cat")
    """
    try:
        segment.buf[:4] = b"data"
        assert anywhere.prints(source) == ["b'data'"]
        assert Path("/dev/shm", segment.name).read_bytes() == b"data"
    finally:
        segment.close()
        segment.unlink()


def test_no_program_changes_a_file_or_its_mode(anywhere):
    source = """
        import os, subprocess
        os.system("chmod 600 model.pt; touch -d 2001-01-01 train.log | cat; echo lost > model.pt")
        subprocess.run(["chmod", "-R", "700", "runs"])
        os.fchmod(os.open("helper.py", os.O_RDONLY), 0o600)
    """
    before = snapshot(anywhere.root)
    anywhere.prints(source)
    assert snapshot(anywhere.root) == before


NATIVE_WRITE = "import os; os.system('echo lost > model.pt'); print(open('model.pt').read())"


def test_the_overlay_also_holds_other_programs(overlay):
    assert overlay.prints(NATIVE_WRITE)[0] == "lost"
    assert (overlay.root / "model.pt").read_text() == "weights"


def test_in_the_fallback_the_kernel_refuses_what_was_not_redirected(fallback):
    if ctypes.CDLL(None).syscall(444, None, 0, 1) < 2:
        pytest.skip("this kernel has no Landlock")
    assert fallback.prints(NATIVE_WRITE) == ["weights"]
    assert (fallback.root / "model.pt").read_text() == "weights"


def test_a_child_interpreter_gets_the_same_sources_and_view(either):
    source = """
        import subprocess, sys
        open("from_parent", "w").write("shared")
        subprocess.run([sys.executable, "statistics.py", "1"], env={}, check=True)
        print(open("model.pt").read())
    """
    child = """
        import sys, helper
        print(__name__, sys.argv, helper.VALUE, open("from_parent").read())
        print([path for path in sys.path if "startup" in path])
        with open("model.pt", "w") as file:
            file.write("by the child")
    """
    before = snapshot(either.root)
    lines = either.prints(source, statistics=child, helper="VALUE = 'edit'")
    assert lines == ["__main__ ['statistics.py', '1'] edit shared", "[]", "by the child"]
    assert snapshot(either.root) == before


def test_a_library_that_writes_as_it_is_imported_does_so_in_the_view(tmp_path):
    python, site_packages = bare_environment(tmp_path / "env", with_torch=True)
    write(site_packages, {"chatty.py": "log = open('train.log', 'w')"})
    script = "import chatty\nprint('new', file=chatty.log, flush=True)\nprint(*open('train.log'))"
    files = {"train.py": script, "train.log": "old"}
    with project(tmp_path / "project", files, python=python) as run:
        assert finished(run.runner.start({}, {}).result())[0] == "new"
    assert (run.root / "train.log").read_text() == "old"
