-- What commit 17af50b left in PostgreSQL after `kill -9`: its own tables, and the rows of DBOS's.
CREATE TABLE public.autofix_events (
    job text NOT NULL,
    number integer NOT NULL,
    message text NOT NULL
);
CREATE TABLE public.autofix_format (
    version integer NOT NULL
);
CREATE SEQUENCE public.autofix_format_version_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.autofix_format_version_seq OWNED BY public.autofix_format.version;
CREATE TABLE public.autofix_inputs (
    job text NOT NULL,
    request text NOT NULL,
    patch bytea,
    archive bytea
);
CREATE TABLE public.autofix_jobs (
    id text NOT NULL,
    owner text NOT NULL,
    idempotency_key text,
    fingerprint text NOT NULL,
    queue text NOT NULL,
    state text NOT NULL,
    worker text,
    attempts integer NOT NULL,
    created double precision NOT NULL,
    started double precision,
    finished double precision,
    status text,
    error text,
    report text,
    name text DEFAULT ''::text NOT NULL,
    mode text DEFAULT 'fix'::text NOT NULL,
    question text DEFAULT ''::text NOT NULL
);
CREATE TABLE public.autofix_state (
    key text NOT NULL,
    value text NOT NULL,
    written double precision NOT NULL
);
CREATE TABLE public.autofix_workers (
    id text NOT NULL,
    queue text NOT NULL,
    seen double precision NOT NULL
);
ALTER TABLE ONLY public.autofix_format ALTER COLUMN version SET DEFAULT nextval('public.autofix_format_version_seq'::regclass);
INSERT INTO public.autofix_events (job, number, message) VALUES ('066421c684d050bf580769407860ed7b', 1, 'starting the sandbox');
INSERT INTO public.autofix_events (job, number, message) VALUES ('066421c684d050bf580769407860ed7b', 2, 'running the script under the probe');
INSERT INTO public.autofix_events (job, number, message) VALUES ('066421c684d050bf580769407860ed7b', 3, 'verifying: compute a new tensor instead of writing in place');
INSERT INTO public.autofix_events (job, number, message) VALUES ('066421c6b15044004a049fb4fe84ebac', 1, 'starting the sandbox');
INSERT INTO public.autofix_format (version) VALUES (2);
INSERT INTO public.autofix_inputs (job, request, patch, archive) VALUES ('066421c6b15044004a049fb4fe84ebac', '{"folder": "speech", "git": null, "name": "a job that is interrupted", "options": {}, "queue": "cpu", "run": ["train.py"]}', NULL, '\x1f8b08000000000004ffedd1b16ec3201006e0cc3cc58d1045d471ac44aae457e8d4bda2ced546896d7a60457dfbe25a59bc75c894ff06d01de8808f18989bee2589f3830d3f9b474491e358559b79ceb19e8bb2dadf6bcbfabe38e56d543ce232eb9e534c4ef2f1ebfa93e4be0fa3244abe67350f365e99832e8dbaaf8cd2744addd8b75da29ad29cdb71e0a8cb1d097f4f5e387eb4e2cef5bb4c6cd4d728141307f203891b5ad607f3aa28c7d2c4ce7b73a7b7dce4afac97fa765b1a1ba75e1bfbe99acbcdc9591bf524ff8067420002108000042000010840000210800004200001084000021080000420000108400002108000042000010840000210f8afc02fe83ac7ce00280000');
INSERT INTO public.autofix_inputs (job, request, patch, archive) VALUES ('066421c6b30ee2bb17ec5116f7f80016', '{"folder": "speech", "git": null, "name": "a job that is waiting", "options": {}, "queue": "cpu", "run": ["train.py"]}', '\x2d2d2d20612f747261696e2e70790a2b2b2b20622f747261696e2e70790a4040202d352c32202b352c322040400a202020202073636f7265203d20746f7263682e7369676d6f696428776569676874290a2d2020202073636f7265202b3d20310a2b2020202073636f7265203d2073636f7265202b20310a', '\x1f8b08000000000004ffedd1cd4e8430100770ce3cc51c8bbab5aceb6e62c22b78f26e2a54680c14a725c4b7b77c6435dcf7c47f2ecdf4633afdd5f7c694cd63606d3bd9ff24b70815e37c3a25d318633baaa7f3756e59cfd5451d1352b768665b73f041736c693bbf93dcb6bde340c171d9a4e9686cdd042a965cbace78717c2036df8365e3df6bd655f1c683c9d24fc7e483e9c976c4baab8d78ce5e528ae14bc7e65ac3dbba75b6124be9ecdf8efb82f2395d96e4543c1e7b8db7feed927e6845263f74f9356aaec45260b4a1597becdcdc95582f9f1a585f712848c99ceed67cae9feee45bf14c08400002108000042000010840000210800004200001084000021080000420000108400002108000042000010840600702bfa78b98dc00280000');
INSERT INTO public.autofix_jobs (id, owner, idempotency_key, fingerprint, queue, state, worker, attempts, created, started, finished, status, error, report, name, mode, question) VALUES ('066421c684d050bf580769407860ed7b', 'ddeb594f8a833f2ab5d19e2f7dddfae89dc4039cd43f4fc564a079cdf66fdac6', 'finished', '8c59fb263a30e34de2688c3be5dd5922c0426e5b484fa96f973b6904140e31ed', 'cpu', 'done', 'vm-6aafff3a', 1, 1798946087.556405, 1798946088.614267, 1798946090.407677, 'fixable', NULL, '{"schema": 1, "status": "fixable", "summary": "A verified patch mends 1 fault. With it, the script ran to its end, in 5 backward passes.", "diff": "--- a/train.py\n+++ b/train.py\n@@ -3,7 +3,7 @@\n weight = torch.ones(2, requires_grad=True)\n for step in range(5):\n     score = torch.sigmoid(weight)\n-    score += 1\n+    score = score + 1\n     weight.grad = None\n     score.sum().backward()\n     with torch.no_grad():\n", "findings": [{"rule": "overwritten-tensor", "severity": "error", "message": "an in-place operation overwrites a tensor that backward needs", "cause": {"path": "train.py", "line": 6, "column": 5, "end_line": 6, "end_column": 15, "label": "overwrites it", "source": "    score += 1"}, "related": [{"path": "train.py", "line": 5, "column": 13, "end_line": 5, "end_column": 34, "label": "saves the tensor for backward", "source": "    score = torch.sigmoid(weight)"}, {"path": "train.py", "line": 8, "column": 5, "end_line": 8, "end_column": 27, "label": "needs it as it was", "source": "    score.sum().backward()"}], "fix": "compute a new tensor instead of writing in place", "notes": [], "rejected": [], "alternatives": [], "mendable": false}], "verification": {"evidence": "reference", "summary": "gradients of 1 of 1 parameters equal the reference; graph size is flat", "reference": "the original, saving a copy of each tensor", "passes": 5, "steps": 5, "checks": [{"name": "completes", "passed": true, "detail": ""}, {"name": "values are finite", "passed": true, "detail": ""}, {"name": "parameters get gradients", "passed": true, "detail": ""}, {"name": "graph is flat", "passed": true, "detail": ""}, {"name": "losses are kept apart", "passed": true, "detail": ""}, {"name": "schedule is kept", "passed": true, "detail": ""}, {"name": "equals the reference", "passed": true, "detail": ""}, {"name": "changed lines ran", "passed": true, "detail": ""}], "parameters": [{"name": "weight", "difference": 0.0, "agrees": true, "step": null}], "graph_sizes": [[3, 3], [4, 3]], "losses": [[1, 3.4621171951293945], [2, 3.4543509483337402], [3, 3.446443557739258], [4, 3.438394069671631], [5, 3.430201292037964]], "choice": null}, "run": {"command": ["train.py"], "python": "3.11.7", "torch": "2.13.0+cpu", "device": "cpu", "isolation": "interpreter", "passes": 0, "notes": [], "traceback": ""}, "question": "", "choices": [{"number": 1, "title": "keep the tensor that backward needs", "when": "if its other names should see the write", "evidence": [], "diff": "--- a/train.py\n+++ b/train.py\n@@ -3,7 +3,7 @@\n weight = torch.ones(2, requires_grad=True)\n for step in range(5):\n     score = torch.sigmoid(weight)\n-    score += 1\n+    score = score + 1\n     weight.grad = None\n     score.sum().backward()\n     with torch.no_grad():\n", "verification": {"evidence": "reference", "summary": "gradients of 1 of 1 parameters equal the reference; graph size is flat", "reference": "the original, saving a copy of each tensor", "passes": 5, "steps": 5, "checks": [{"name": "completes", "passed": true, "detail": ""}, {"name": "values are finite", "passed": true, "detail": ""}, {"name": "parameters get gradients", "passed": true, "detail": ""}, {"name": "graph is flat", "passed": true, "detail": ""}, {"name": "losses are kept apart", "passed": true, "detail": ""}, {"name": "schedule is kept", "passed": true, "detail": ""}, {"name": "equals the reference", "passed": true, "detail": ""}, {"name": "changed lines ran", "passed": true, "detail": ""}], "parameters": [{"name": "weight", "difference": 0.0, "agrees": true, "step": null}], "graph_sizes": [[3, 3], [4, 3]], "losses": [[1, 3.4621171951293945], [2, 3.4543509483337402], [3, 3.446443557739258], [4, 3.438394069671631], [5, 3.430201292037964]], "choice": null}}], "strict": false}', 'a job that is finished', 'fix', '');
INSERT INTO public.autofix_jobs (id, owner, idempotency_key, fingerprint, queue, state, worker, attempts, created, started, finished, status, error, report, name, mode, question) VALUES ('066421c6b15044004a049fb4fe84ebac', 'ddeb594f8a833f2ab5d19e2f7dddfae89dc4039cd43f4fc564a079cdf66fdac6', 'interrupted', '5707e3bbede1e33a86312a6a63a918159af3694cf79290aad80ceb4b9fcfe6ce', 'cpu', 'running', 'vm-6aafff3a', 1, 1798946090.472368, 1798946090.557925, NULL, NULL, NULL, NULL, 'a job that is interrupted', 'fix', '');
INSERT INTO public.autofix_jobs (id, owner, idempotency_key, fingerprint, queue, state, worker, attempts, created, started, finished, status, error, report, name, mode, question) VALUES ('066421c6b30ee2bb17ec5116f7f80016', 'ddeb594f8a833f2ab5d19e2f7dddfae89dc4039cd43f4fc564a079cdf66fdac6', 'waiting', '2ec41b0e20e61fcdafffe4a01fd3ac25ad7701c9bd07d9f0bc2602a2821d94a0', 'cpu', 'queued', NULL, 0, 1798946090.586476, NULL, NULL, NULL, NULL, NULL, 'a job that is waiting', 'judge', '');
INSERT INTO public.autofix_workers (id, queue, seen) VALUES ('vm-6aafff3a', 'cpu', 1798946087.39185);
ALTER TABLE ONLY public.autofix_events
    ADD CONSTRAINT autofix_events_pkey PRIMARY KEY (job, number);
ALTER TABLE ONLY public.autofix_format
    ADD CONSTRAINT autofix_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.autofix_inputs
    ADD CONSTRAINT autofix_inputs_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.autofix_jobs
    ADD CONSTRAINT autofix_jobs_owner_idempotency_key_key UNIQUE (owner, idempotency_key);
ALTER TABLE ONLY public.autofix_jobs
    ADD CONSTRAINT autofix_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.autofix_state
    ADD CONSTRAINT autofix_state_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.autofix_workers
    ADD CONSTRAINT autofix_workers_pkey PRIMARY KEY (id);
CREATE INDEX autofix_jobs_by_owner ON public.autofix_jobs USING btree (owner, id);
CREATE INDEX autofix_jobs_by_state ON public.autofix_jobs USING btree (state, owner);
ALTER TABLE ONLY public.autofix_events
    ADD CONSTRAINT autofix_events_job_fkey FOREIGN KEY (job) REFERENCES public.autofix_jobs(id) ON DELETE CASCADE;
ALTER TABLE ONLY public.autofix_inputs
    ADD CONSTRAINT autofix_inputs_job_fkey FOREIGN KEY (job) REFERENCES public.autofix_jobs(id) ON DELETE CASCADE;
INSERT INTO dbos.application_versions (version_id, version_name, version_timestamp, created_at, application_name) VALUES ('ed789f92-f3ae-4548-9888-5d8c4a89754c', 'format-1', 1798946087410, 1798946087410, 'autofix');
INSERT INTO dbos.workflow_status (workflow_uuid, status, name, authenticated_user, assumed_role, authenticated_roles, request, output, error, executor_id, created_at, updated_at, application_version, application_id, class_name, config_name, recovery_attempts, queue_name, workflow_timeout_ms, workflow_deadline_epoch_ms, inputs, started_at_epoch_ms, deduplication_id, priority, queue_partition_key, forked_from, owner_xid, parent_workflow_id, serialization, delay_until_epoch_ms, was_forked_from, rate_limited, completed_at, attributes, schedule_name, debounce_deadline_epoch_ms, is_debounced, application_name, creator_xid, suspend_key, archive_pending, result_waiter_ids, object_name, object_id) VALUES ('066421c684d050bf580769407860ed7b', 'SUCCESS', 'job', NULL, NULL, NULL, NULL, NULL, NULL, 'vm-6aafff3a', 1798946087560, 1798946090415, 'format-1', NULL, NULL, NULL, 1, 'cpu', NULL, NULL, NULL, 1798946088602, NULL, 0, NULL, NULL, NULL, NULL, 'portable_json', NULL, false, false, 1798946090415, NULL, NULL, NULL, false, 'autofix', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO dbos.workflow_status (workflow_uuid, status, name, authenticated_user, assumed_role, authenticated_roles, request, output, error, executor_id, created_at, updated_at, application_version, application_id, class_name, config_name, recovery_attempts, queue_name, workflow_timeout_ms, workflow_deadline_epoch_ms, inputs, started_at_epoch_ms, deduplication_id, priority, queue_partition_key, forked_from, owner_xid, parent_workflow_id, serialization, delay_until_epoch_ms, was_forked_from, rate_limited, completed_at, attributes, schedule_name, debounce_deadline_epoch_ms, is_debounced, application_name, creator_xid, suspend_key, archive_pending, result_waiter_ids, object_name, object_id) VALUES ('066421c6b15044004a049fb4fe84ebac', 'PENDING', 'job', NULL, NULL, NULL, NULL, NULL, NULL, 'vm-6aafff3a', 1798946090475, 1798946090551, 'format-1', NULL, NULL, NULL, 1, 'cpu', NULL, NULL, NULL, 1798946090551, NULL, 0, NULL, NULL, '78c3a68e-9ee0-4cf9-b30d-5fbd4251bba6', NULL, 'portable_json', NULL, false, false, NULL, NULL, NULL, NULL, false, 'autofix', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO dbos.workflow_status (workflow_uuid, status, name, authenticated_user, assumed_role, authenticated_roles, request, output, error, executor_id, created_at, updated_at, application_version, application_id, class_name, config_name, recovery_attempts, queue_name, workflow_timeout_ms, workflow_deadline_epoch_ms, inputs, started_at_epoch_ms, deduplication_id, priority, queue_partition_key, forked_from, owner_xid, parent_workflow_id, serialization, delay_until_epoch_ms, was_forked_from, rate_limited, completed_at, attributes, schedule_name, debounce_deadline_epoch_ms, is_debounced, application_name, creator_xid, suspend_key, archive_pending, result_waiter_ids, object_name, object_id) VALUES ('066421c6b30ee2bb17ec5116f7f80016', 'ENQUEUED', 'job', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798946090587, 1798946090587, 'format-1', NULL, NULL, NULL, 0, 'cpu', NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, '93c596b5-34aa-46f5-b3ee-f9950a607584', NULL, 'portable_json', NULL, false, false, NULL, NULL, NULL, NULL, false, 'autofix', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO dbos.operation_outputs (workflow_uuid, function_id, function_name, output, error, child_workflow_id, started_at_epoch_ms, completed_at_epoch_ms, serialization, application_name, retention_timestamp) VALUES ('066421c684d050bf580769407860ed7b', 1, '_attempt', 'null', NULL, NULL, 1798946088611, 1798946090409, 'portable_json', 'autofix', 1798946090411);
INSERT INTO dbos.queues (queue_id, name, concurrency, worker_concurrency, rate_limit_max, rate_limit_period_sec, priority_enabled, partition_queue, polling_interval_sec, created_at, updated_at, application_name, partition_concurrency, partition_worker_concurrency, partition_rate_limit_max, partition_rate_limit_period_sec) VALUES ('e5dd3b13-d12c-45c4-b442-a1c2639fc9a6', 'cpu', NULL, 1, NULL, NULL, true, false, 0.1, 1798946087486, 1798946087480, 'autofix', NULL, NULL, NULL, NULL);
INSERT INTO dbos.workflow_input (workflow_uuid, inputs, retention_timestamp) VALUES ('066421c684d050bf580769407860ed7b', '{"positionalArgs" : ["066421c684d050bf580769407860ed7b"], "namedArgs" : {}}', 1798946087560);
INSERT INTO dbos.workflow_input (workflow_uuid, inputs, retention_timestamp) VALUES ('066421c6b15044004a049fb4fe84ebac', '{"positionalArgs" : ["066421c6b15044004a049fb4fe84ebac"], "namedArgs" : {}}', 1798946090476);
INSERT INTO dbos.workflow_input (workflow_uuid, inputs, retention_timestamp) VALUES ('066421c6b30ee2bb17ec5116f7f80016', '{"positionalArgs" : ["066421c6b30ee2bb17ec5116f7f80016"], "namedArgs" : {}}', 1798946090587);
INSERT INTO dbos.workflow_output (workflow_uuid, output, error, retention_timestamp) VALUES ('066421c684d050bf580769407860ed7b', 'null', NULL, 1798946090415);
