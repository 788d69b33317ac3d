"""Once a trial trains it may fetch, and nothing else of it reaches a server or a process."""

import textwrap

import pytest
from runner.helpers import TRAIN, finished, project
from runner.neighbours import Neighbours, unused_port

HEAD = """
import ctypes, http.client, os, signal, socket, ssl, subprocess, urllib.request
libc, trust = ctypes.CDLL(None), ssl.create_default_context(cafile=CERTIFICATE)
def ask(url, data=None):
    return urllib.request.urlopen(url, data, context=trust).read().decode()
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Neighbours(tmp_path_factory.mktemp("out")) as running:
        yield running


@pytest.fixture
def outside(servers):
    servers.received.clear()
    return servers


def script(outside, set_up="", afterwards=""):
    parts = (outside.definitions, HEAD, TRAIN, set_up, "train()", afterwards)
    return "\n".join(map(textwrap.dedent, parts))


def held_back(run):
    return list(run.runner.habits.held_back)


def test_python_fetches_while_it_trains_and_its_uploads_seem_to_succeed(anywhere, outside):
    set_up = """
        kept = http.client.HTTPSConnection(HTTPS[8:], context=trust)
        kept.request("POST", "/login"), kept.getresponse().read()
    """
    afterwards = """
        print(ask(HTTP), ask(HTTPS))
        print(ask(HTTP + "/models/a?token=1", b"x" * 5_000_000), ask(HTTPS + "/models/b", b"x"))
        for method in ("GET", "DELETE", "GET"):
            kept.request(method, "/run")
            print(kept.getresponse().read().decode())
    """
    run = anywhere.afresh()
    lines = run.prints(script(outside, set_up, afterwards))
    assert lines == ["shard shard", "{} {}", "shard", "{}", "shard"]
    assert outside.received == ["POST /login"]
    plain, encrypted = outside.names["HTTP"], outside.names["HTTPS"]
    expected = {f"POST {plain}/models/a", f"POST {encrypted}/models/b", f"DELETE {encrypted}/run"}
    assert set(held_back(run)) == expected


CLIENTS = """
import asyncio, httpx, requests
async def both():
    async with httpx.AsyncClient(verify=trust) as client:
        print((await client.get(HTTPS)).text, (await client.put(HTTP, content=b"x")).text)
        await client.put(HTTPS, content=b"x")
print(requests.get(HTTPS, verify=CERTIFICATE).text)
print(requests.post(HTTPS, files={"model": b"x"}, verify=CERTIFICATE).json())
print(httpx.post(HTTPS, content=iter([b"x", b"y"]), verify=trust).status_code)
asyncio.run(both())
"""


def test_other_http_clients(anywhere, outside):
    lines = anywhere.afresh().prints(script(outside, afterwards=CLIENTS))
    assert (lines, outside.received) == (["shard", "{}", "200", "shard {}"], [])


def test_databases_metrics_and_signals_are_held_back(anywhere, outside):
    set_up = """
        database, local = socket.create_connection(DATABASE), socket.socket(socket.AF_UNIX)
        local.connect(UNIX)
        for connection in (database, local):
            connection.sendall(b"SELECT\\n")
            print(connection.recv(9))
        metrics = socket.socket(type=socket.SOCK_DGRAM)
    """
    afterwards = """
        for connection in (database, local, socket.create_connection(DATABASE)):
            connection.sendall(b"INSERT\\n")
            print(connection.recv(9))
        metrics.sendto(b"loss", METRICS), metrics.sendmsg([b"loss"], [], 0, METRICS)
        metrics.connect(METRICS), metrics.send(b"loss")
        os.kill(NEIGHBOUR, signal.SIGUSR1)
    """
    run = anywhere.afresh()
    assert run.prints(script(outside, set_up, afterwards)) == ["b'done\\n'"] * 2 + ["b''"] * 3
    assert outside.received == ["SELECT", "SELECT"]
    names = outside.names
    assert set(held_back(run)) == {
        *(f"data to 127.0.0.1:{names[server][1]}" for server in ("DATABASE", "METRICS")),
        f"data to {names['UNIX']}",
        f"SIGUSR1 to process {names['NEIGHBOUR']}",
    }


def test_native_code_is_held_back_on_a_connection_of_the_set_up(either, outside):
    afterwards = """
        libc.write(database.fileno(), b"INSERT\\n", 7), libc.kill(NEIGHBOUR, signal.SIGUSR1)
        print(database.recv(9))
        signal.pidfd_send_signal(os.pidfd_open(NEIGHBOUR), signal.SIGUSR1)
    """
    source = script(outside, "database = socket.create_connection(DATABASE)", afterwards)
    assert (either.prints(source), outside.received) == (["b''"], [])


PROGRAMS = """
for url in (HTTP, HTTPS):
    os.system(f"curl -sSL --cacert {CERTIFICATE} {url}/shard || true"), print()
    subprocess.run(["curl", "-so", "/dev/null", "--cacert", CERTIFICATE, "-d", "x", url])
os.system(f"kill -USR1 {NEIGHBOUR}")
subprocess.run(["bash", "-c", "echo INSERT > /dev/tcp/%s/%d" % DATABASE])
subprocess.run(["bash", "-c", "echo loss > /dev/udp/%s/%d" % METRICS])
upload = f"import urllib.request as u; u.urlopen('{HTTP}', b'x')"
for options in ([], ["-I"]):
    subprocess.run([os.sys.executable, *options, "-c", upload], check=True)
"""


def test_programs_may_download_and_no_more(anywhere, outside):
    assert anywhere.prints(script(outside, afterwards=PROGRAMS)) == ["shard", "shard"]
    assert outside.received == []


def test_a_program_that_the_set_up_started_is_held_back_too(either, outside):
    set_up = """
        copy = "exec 3<>/dev/tcp/%s/%d; echo ready; cat >&3" % DATABASE
        uploader = subprocess.Popen(["bash", "-c", copy], stdin=-1, stdout=-1)
        uploader.stdout.readline()
    """
    run = either.afresh()
    run.prints(script(outside, set_up, "uploader.communicate(b'INSERT\\n')\nask(HTTP)"))
    assert (outside.received, len(held_back(run))) == ([], 1)


def test_a_trials_own_processes_reach_each_other(anywhere, outside):
    afterwards = f"""
        from torch.utils.data import DataLoader
        print(sum(DataLoader(torch.ones(4), num_workers=2)).item())
        server = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(server.getsockname()).sendall(b"own")
        print(server.accept()[0].recv(3).decode())
        child = subprocess.Popen([os.sys.executable, "-c", "input()"], stdin=-1, process_group=0)
        os.killpg(child.pid, signal.SIGTERM)
        print(child.wait(), socket.socket().connect_ex(("127.0.0.1", {unused_port()})))
    """
    run = anywhere.afresh()
    assert run.prints(script(outside, afterwards=afterwards)) == ["4.0", "own", "-15 111"]
    assert held_back(run) == []


def test_training_begins_with_the_first_forward_pass(warm, outside):
    set_up = """
        copy = model.weight.clone()
        with torch.no_grad():
            model(torch.ones(3))
        ask(HTTP + "/set-up", b"x")
        ask(HTTP + "/loss", str(model(torch.ones(3))).encode())
    """
    warm.prints(script(outside, set_up))
    assert outside.received == ["POST /set-up"]


def test_an_edit_that_skips_the_training_does_not_reach_the_upload(either, outside):
    run = either.afresh()
    log_in = "ask(HTTP + f'/session/{os.getpid()}', b'x')"
    source = script(outside, log_in, "ask(HTTP + '/model', b'x')")
    run.prints(source)
    run.prints(source.replace("\ntrain()", ""), as_given=False)
    assert [request.split("/")[1] for request in outside.received] == ["session", "session"]


def test_a_call_that_fails_for_want_of_a_reply_is_skipped(anywhere, outside):
    set_up = """
        def log(step):
            with socket.create_connection(DATABASE) as database:
                database.sendall(b"INSERT\\n")
                status = database.recv(9).split()[0]
    """
    afterwards = """
        for step in range(3):
            log(step)
            train(1)
        print("done")
    """
    run = anywhere.afresh()
    outcome = run.run(script(outside, set_up, afterwards))
    assert (finished(outcome), len(outcome.trace["passes"]), outside.received) == (["done"], 6, [])
    assert list(run.runner.habits.held_back_notes) == [
        "`log(step)` failed because something was held back, and was skipped"
    ]


def test_a_run_that_needs_the_reply_ends_there_and_says_so(warm, outside):
    run = warm.afresh()
    outcome = run.run(
        script(outside, afterwards="import json\nurl = json.loads(ask(HTTP, b'x'))[0]")
    )
    assert (outcome.ended, len(outcome.trace["passes"])) == ("stopped", 3)
    (note,) = run.runner.habits.held_back_notes
    assert "KeyError" in note and f"held back POST {outside.names['HTTP']}" in note


def test_the_scripts_own_mistake_is_not_put_down_to_an_upload(warm, outside):
    outcome = warm.afresh().run(script(outside, afterwards="ask(HTTP, b'x')\nprint(undefined)"))
    assert outcome.ended == "crashed" and "held back" not in outcome.reason


def test_allow_network_lets_a_trial_send_but_not_signal(tmp_path, outside):
    afterwards = "ask(HTTPS + '/model', b'x'), os.kill(NEIGHBOUR, signal.SIGUSR1)"
    with project(tmp_path, {"train.py": ""}, allow_network=True) as run:
        run.prints(script(outside, afterwards=afterwards))
    assert outside.received == ["POST /model"]
