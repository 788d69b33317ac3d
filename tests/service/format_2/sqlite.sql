-- What commit 17af50b left in SQLite after `kill -9`: its own tables, and the rows of DBOS's.
CREATE TABLE autofix_format (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
CREATE TABLE autofix_jobs (
	id TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	idempotency_key TEXT, 
	fingerprint TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	state TEXT NOT NULL, 
	worker TEXT, 
	attempts INTEGER NOT NULL, 
	created DOUBLE NOT NULL, 
	started DOUBLE, 
	finished DOUBLE, 
	status TEXT, 
	error TEXT, 
	report TEXT, 
	name TEXT DEFAULT '' NOT NULL, 
	mode TEXT DEFAULT 'fix' NOT NULL, 
	question TEXT DEFAULT '' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (owner, idempotency_key)
);
CREATE TABLE autofix_workers (
	id TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	seen DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE autofix_state (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	written DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE autofix_inputs (
	job TEXT NOT NULL, 
	request TEXT NOT NULL, 
	patch BLOB, 
	archive BLOB, 
	PRIMARY KEY (job), 
	FOREIGN KEY(job) REFERENCES autofix_jobs (id) ON DELETE CASCADE
);
CREATE TABLE autofix_events (
	job TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	message TEXT NOT NULL, 
	PRIMARY KEY (job, number), 
	FOREIGN KEY(job) REFERENCES autofix_jobs (id) ON DELETE CASCADE
);
CREATE INDEX autofix_jobs_by_state ON autofix_jobs (state, owner);
CREATE INDEX autofix_jobs_by_owner ON autofix_jobs (owner, id);
INSERT INTO autofix_format (version) VALUES (2);
INSERT INTO autofix_jobs (id, owner, idempotency_key, fingerprint, queue, state, worker, attempts, created, started, finished, status, report, name, mode, question) VALUES ('066421c63bdd96553317bf2c6be995b5', 'ddeb594f8a833f2ab5d19e2f7dddfae89dc4039cd43f4fc564a079cdf66fdac6', 'finished', '8c59fb263a30e34de2688c3be5dd5922c0426e5b484fa96f973b6904140e31ed', 'cpu', 'done', 'vm-e043babe', 1, 1.79894608277469754214e+09, 1.79894608378531408311e+09, 1.79894608560044503208e+09, 'fixable', '{"schema": 1, "status": "fixable", "summary": "A verified patch mends 1 fault. With it, the script ran to its end, in 5 backward passes.", "diff": "--- a/train.py\n+++ b/train.py\n@@ -3,7 +3,7 @@\n weight = torch.ones(2, requires_grad=True)\n for step in range(5):\n     score = torch.sigmoid(weight)\n-    score += 1\n+    score = score + 1\n     weight.grad = None\n     score.sum().backward()\n     with torch.no_grad():\n", "findings": [{"rule": "overwritten-tensor", "severity": "error", "message": "an in-place operation overwrites a tensor that backward needs", "cause": {"path": "train.py", "line": 6, "column": 5, "end_line": 6, "end_column": 15, "label": "overwrites it", "source": "    score += 1"}, "related": [{"path": "train.py", "line": 5, "column": 13, "end_line": 5, "end_column": 34, "label": "saves the tensor for backward", "source": "    score = torch.sigmoid(weight)"}, {"path": "train.py", "line": 8, "column": 5, "end_line": 8, "end_column": 27, "label": "needs it as it was", "source": "    score.sum().backward()"}], "fix": "compute a new tensor instead of writing in place", "notes": [], "rejected": [], "alternatives": [], "mendable": false}], "verification": {"evidence": "reference", "summary": "gradients of 1 of 1 parameters equal the reference; graph size is flat", "reference": "the original, saving a copy of each tensor", "passes": 5, "steps": 5, "checks": [{"name": "completes", "passed": true, "detail": ""}, {"name": "values are finite", "passed": true, "detail": ""}, {"name": "parameters get gradients", "passed": true, "detail": ""}, {"name": "graph is flat", "passed": true, "detail": ""}, {"name": "losses are kept apart", "passed": true, "detail": ""}, {"name": "schedule is kept", "passed": true, "detail": ""}, {"name": "equals the reference", "passed": true, "detail": ""}, {"name": "changed lines ran", "passed": true, "detail": ""}], "parameters": [{"name": "weight", "difference": 0.0, "agrees": true, "step": null}], "graph_sizes": [[3, 3], [4, 3]], "losses": [[1, 3.4621171951293945], [2, 3.4543509483337402], [3, 3.446443557739258], [4, 3.438394069671631], [5, 3.430201292037964]], "choice": null}, "run": {"command": ["train.py"], "python": "3.11.7", "torch": "2.13.0+cpu", "device": "cpu", "isolation": "interpreter", "passes": 0, "notes": [], "traceback": ""}, "question": "", "choices": [{"number": 1, "title": "keep the tensor that backward needs", "when": "if its other names should see the write", "evidence": [], "diff": "--- a/train.py\n+++ b/train.py\n@@ -3,7 +3,7 @@\n weight = torch.ones(2, requires_grad=True)\n for step in range(5):\n     score = torch.sigmoid(weight)\n-    score += 1\n+    score = score + 1\n     weight.grad = None\n     score.sum().backward()\n     with torch.no_grad():\n", "verification": {"evidence": "reference", "summary": "gradients of 1 of 1 parameters equal the reference; graph size is flat", "reference": "the original, saving a copy of each tensor", "passes": 5, "steps": 5, "checks": [{"name": "completes", "passed": true, "detail": ""}, {"name": "values are finite", "passed": true, "detail": ""}, {"name": "parameters get gradients", "passed": true, "detail": ""}, {"name": "graph is flat", "passed": true, "detail": ""}, {"name": "losses are kept apart", "passed": true, "detail": ""}, {"name": "schedule is kept", "passed": true, "detail": ""}, {"name": "equals the reference", "passed": true, "detail": ""}, {"name": "changed lines ran", "passed": true, "detail": ""}], "parameters": [{"name": "weight", "difference": 0.0, "agrees": true, "step": null}], "graph_sizes": [[3, 3], [4, 3]], "losses": [[1, 3.4621171951293945], [2, 3.4543509483337402], [3, 3.446443557739258], [4, 3.438394069671631], [5, 3.430201292037964]], "choice": null}}], "strict": false}', 'a job that is finished', 'fix', '');
INSERT INTO autofix_jobs (id, owner, idempotency_key, fingerprint, queue, state, worker, attempts, created, started, name, mode, question) VALUES ('066421c66874174a1100218d36d2c9bb', 'ddeb594f8a833f2ab5d19e2f7dddfae89dc4039cd43f4fc564a079cdf66fdac6', 'interrupted', '5707e3bbede1e33a86312a6a63a918159af3694cf79290aad80ceb4b9fcfe6ce', 'cpu', 'running', 'vm-e043babe', 1, 1.7989460856966452599e+09, 1.79894608572333455087e+09, 'a job that is interrupted', 'fix', '');
INSERT INTO autofix_jobs (id, owner, idempotency_key, fingerprint, queue, state, attempts, created, name, mode, question) VALUES ('066421c66a1c03ea82bd8f8398d59a4f', 'ddeb594f8a833f2ab5d19e2f7dddfae89dc4039cd43f4fc564a079cdf66fdac6', 'waiting', '2ec41b0e20e61fcdafffe4a01fd3ac25ad7701c9bd07d9f0bc2602a2821d94a0', 'cpu', 'queued', 0, 1.79894608580518531801e+09, 'a job that is waiting', 'judge', '');
INSERT INTO autofix_workers (id, queue, seen) VALUES ('vm-e043babe', 'cpu', 1.79894608265318179133e+09);
INSERT INTO autofix_inputs (job, request, archive) VALUES ('066421c66874174a1100218d36d2c9bb', '{"folder": "speech", "git": null, "name": "a job that is interrupted", "options": {}, "queue": "cpu", "run": ["train.py"]}', X'1F8B08000000000004FFEDD1B16EC3201006E0CC3CC58D1045D471AC44AAE457E8D4BDA2CED546896D7A60457DFBE25A59BC75C894FF06D01DE8808F18989BEE2589F3830D3F9B474491E358559B79CEB19E8BB2DADF6BCBFABE38E56D543CE232EB9E534C4EF2F1EBFA93E4BE0FA3244ABE67350F365E99832E8DBAAF8CD2744ADDD8B75DA29AD29CDB71E0A8CB1D097F4F5E387EB4E2CEF5BB4C6CD4D728141307F203891B5AD607F3AA28C7D2C4CE7B73A7B7DCE4AFAC97FA765B1A1BA75E1BFBE99ACBCDC9591BF524FF8067420002108000042000010840000210800004200001084000021080000420000108400002108000042000010840000210F8AFC02FE83AC7CE00280000');
INSERT INTO autofix_inputs (job, request, patch, archive) VALUES ('066421c66a1c03ea82bd8f8398d59a4f', '{"folder": "speech", "git": null, "name": "a job that is waiting", "options": {}, "queue": "cpu", "run": ["train.py"]}', X'2D2D2D20612F747261696E2E70790A2B2B2B20622F747261696E2E70790A4040202D352C32202B352C322040400A202020202073636F7265203D20746F7263682E7369676D6F696428776569676874290A2D2020202073636F7265202B3D20310A2B2020202073636F7265203D2073636F7265202B20310A', X'1F8B08000000000004FFEDD1CD4E8430100770CE3CC51C8BBAB5ACEB6E62C22B78F26E2A54680C14A725C4B7B77C6435DCF7C47F2ECDF4633AFDD5F7C694CD63606D3BD9FF24B70815E37C3A25D318633BAAA7F3756E59CFD5451D1352B768665B73F041736C693BBF93DCB6BDE340C171D9A4E9686CDD042A965CBACE78717C2036DF8365E3DF6BD655F1C683C9D24FC7E483E9C976C4BAAB8D78CE5E528AE14BC7E65AC3DBBA75B6124BE9ECDF8EFB82F2395D96E4543C1E7B8DB7FEED927E6845263F74F9356AAEC45260B4A1597BECDCDC95582F9F1A585F712848C99CEED67CAE9FEEE45BF14C08400002108000042000010840000210800004200001084000021080000420000108400002108000042000010840600702BFA78B98DC00280000');
INSERT INTO autofix_events (job, number, message) VALUES ('066421c63bdd96553317bf2c6be995b5', 1, 'starting the sandbox');
INSERT INTO autofix_events (job, number, message) VALUES ('066421c63bdd96553317bf2c6be995b5', 2, 'running the script under the probe');
INSERT INTO autofix_events (job, number, message) VALUES ('066421c63bdd96553317bf2c6be995b5', 3, 'verifying: compute a new tensor instead of writing in place');
INSERT INTO autofix_events (job, number, message) VALUES ('066421c66874174a1100218d36d2c9bb', 1, 'starting the sandbox');
INSERT INTO workflow_status (workflow_uuid, status, name, executor_id, created_at, updated_at, application_version, recovery_attempts, queue_name, started_at_epoch_ms, priority, serialization, was_forked_from, rate_limited, completed_at, attributes, is_debounced, application_name, creator_xid) VALUES ('066421c63bdd96553317bf2c6be995b5', 'SUCCESS', 'job', 'vm-e043babe', 1798946082000, 1798946085000, 'format-1', 1, 'cpu', 1798946083000, 0, 'portable_json', 0, 0, 1798946085000, 'null', 0, 'autofix', '515139a6-fdee-41ab-a49e-70def28bce27');
INSERT INTO workflow_status (workflow_uuid, status, name, executor_id, created_at, updated_at, application_version, recovery_attempts, queue_name, started_at_epoch_ms, priority, owner_xid, serialization, was_forked_from, rate_limited, attributes, is_debounced, application_name, creator_xid) VALUES ('066421c66874174a1100218d36d2c9bb', 'PENDING', 'job', 'vm-e043babe', 1798946085000, 1798946085000, 'format-1', 1, 'cpu', 1798946085000, 0, 'f882a3a0-f7d4-4b51-9bbe-39bda113075b', 'portable_json', 0, 0, 'null', 0, 'autofix', '5fdec94d-073f-4a19-802c-e433c59a1ed6');
INSERT INTO workflow_status (workflow_uuid, status, name, created_at, updated_at, application_version, recovery_attempts, queue_name, priority, serialization, was_forked_from, rate_limited, attributes, is_debounced, application_name, creator_xid) VALUES ('066421c66a1c03ea82bd8f8398d59a4f', 'ENQUEUED', 'job', 1798946085000, 1798946085000, 'format-1', 0, 'cpu', 0, 'portable_json', 0, 0, 'null', 0, 'autofix', 'f7c52e6e-6449-4b4e-89f3-4fd433e81f8c');
INSERT INTO application_versions (version_id, version_name, version_timestamp, created_at, application_name) VALUES ('8b421f1a-86b7-4c0d-b817-89b23f1a5e11', 'format-1', 1798946082000, 1798946082000, 'autofix');
INSERT INTO queues (queue_id, name, worker_concurrency, priority_enabled, partition_queue, polling_interval_sec, created_at, updated_at, application_name) VALUES ('8B6D486F59A0671925C94EE29BD97772', 'cpu', 1, 1, 0, 0.1, 1798946082000, 1798946082671, 'autofix');
INSERT INTO workflow_input (workflow_uuid, inputs, retention_timestamp) VALUES ('066421c63bdd96553317bf2c6be995b5', '{"namedArgs":{},"positionalArgs":["066421c63bdd96553317bf2c6be995b5"]}', 1798946082000);
INSERT INTO workflow_input (workflow_uuid, inputs, retention_timestamp) VALUES ('066421c66874174a1100218d36d2c9bb', '{"namedArgs":{},"positionalArgs":["066421c66874174a1100218d36d2c9bb"]}', 1798946085000);
INSERT INTO workflow_input (workflow_uuid, inputs, retention_timestamp) VALUES ('066421c66a1c03ea82bd8f8398d59a4f', '{"namedArgs":{},"positionalArgs":["066421c66a1c03ea82bd8f8398d59a4f"]}', 1798946085000);
INSERT INTO workflow_output (workflow_uuid, output, retention_timestamp) VALUES ('066421c63bdd96553317bf2c6be995b5', 'null', 1798946085000);
INSERT INTO operation_outputs (workflow_uuid, function_id, function_name, output, started_at_epoch_ms, completed_at_epoch_ms, serialization, application_name, retention_timestamp) VALUES ('066421c63bdd96553317bf2c6be995b5', 1, '_attempt', 'null', 1798946083784, 1798946085603, 'portable_json', 'autofix', 1798946085000);
