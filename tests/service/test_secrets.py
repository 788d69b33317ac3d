"""The service stores and shows no secret, and its patch still applies."""

import json

from service.scripts import BROKEN

KEY = "made" + "up0" * 8


def test_only_the_patch_holds_a_key_that_git_needs(cluster):
    lines = BROKEN.splitlines(keepends=True)
    lines[5] = lines[5].replace("\n", f'  # token="{KEY}"\n')
    job = cluster.submit({"train.py": "".join(lines)}, run=["train.py", "--token", KEY])
    result = cluster.result(job)
    assert result["status"] == "fixable", result
    assert KEY not in json.dumps(result) + cluster.http.get(f"/v1/jobs/{job}/events").text
    for query in ("", "?choice=1"):
        assert f"-{lines[5]}" in cluster.http.get(f"/v1/jobs/{job}/patch{query}").text
    assert cluster.http.delete(f"/v1/jobs/{job}").status_code == 204
