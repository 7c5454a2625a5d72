-- A job has a phase and a list of tries. What it said of its work is a row apart, and an attempt is keyed by its id.

CREATE TABLE results (
    batch TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,
    summary TEXT,
    data TEXT,
    PRIMARY KEY (batch, position)
);

INSERT INTO results
SELECT batch, position, doc ->> '$.status.summary', nullif(doc -> '$.status.data', 'null')
FROM jobs
WHERE doc -> '$.status.summary' != 'null' OR doc -> '$.status.data' != 'null';

ALTER TABLE attempts RENAME TO old_attempts;

CREATE TABLE attempts (
    id TEXT PRIMARY KEY,
    batch TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    job TEXT, -- none for an attempt that serves the whole batch
    number INTEGER NOT NULL,
    doc TEXT NOT NULL
);

CREATE INDEX attempts_by_job ON attempts (batch, job, number);

INSERT INTO attempts
SELECT doc ->> 'attemptId', batch, job, number, json_set(
    doc,
    '$.role', 'work',
    '$.try', 1,
    '$.continues', iif(number > 1, batch || ':' || job || ':' || (number - 1), NULL)
)
FROM old_attempts;

DROP TABLE old_attempts;

WITH old AS (
    SELECT
        jobs.batch, position, jobs.doc, attempts.doc AS attempt,
        jobs.doc -> 'status' AS status,
        jobs.doc ->> '$.status.status' AS state,
        jobs.doc -> 'queue' AS queue
    FROM jobs
    LEFT JOIN attempts
        ON attempts.batch = jobs.batch
        AND attempts.job = jobs.doc ->> '$.status.id'
        AND attempts.number = jobs.doc ->> '$.status.attempts'
),
parts AS (
    SELECT
        *,
        state IN ('success', 'error', 'aborted') AS has_ended,
        iif(status ->> 'question' IS NULL, NULL, json_object(
            'text', status -> 'question',
            'choices', status -> 'choices'
        )) AS question,
        json_object(
            'kind', status -> 'failureKind',
            'reason', coalesce(status ->> 'reason', ''),
            'retryable', status -> 'retryable',
            'at', status -> 'finishedAt'
        ) AS failure
    FROM old
),
phases AS (
    SELECT
        *,
        CASE
            WHEN state = 'success' THEN json_object('succeeded', status -> 'finishedAt')
            WHEN state = 'aborted' THEN json_object('cancelled', status -> 'finishedAt')
            WHEN state = 'error' AND doc ->> '$.incident.open' THEN json_object('under_review', json_array(
                json(failure),
                json_object('sent', doc -> '$.incident.reviews', 'rejection', doc -> '$.incident.rejection')
            ))
            WHEN state = 'error' THEN json_object('failed', json(failure))
            ELSE '"trying"'
        END AS job_phase,
        CASE
            WHEN has_ended THEN '"closed"'
            WHEN doc ->> 'attempting' THEN json_object('working', json_object(
                'cause', attempt -> 'cause',
                'model', status -> 'model',
                'continues', nullif((status ->> 'attempts') - 1, 0),
                'startedAt', attempt -> 'startedAt',
                'usage', attempt -> 'usage',
                'slot', coalesce(doc ->> 'slot', 0),
                'piRuns', json('true'),
                'cancelled', doc -> 'cancelled',
                'activity', status -> 'activity',
                'slow', status -> 'slow',
                'waiting', json(iif(question IS NULL, NULL, json_array(status -> 'waitingFor', json(question))))
            ))
            WHEN queue ->> 'landing' IS NOT NULL AND state = 'running' THEN json_object('landing', json_object(
                'landing', queue -> 'landing',
                'activity', coalesce(status ->> 'activity', 'waiting to land'),
                'cancelled', doc -> 'cancelled'
            ))
            WHEN queue ->> 'landing' IS NOT NULL THEN json_object('passed', queue -> 'landing')
            WHEN state = 'blocked' THEN json_object('asking', json(question))
            WHEN state = 'parked' THEN json_object('parked', json(question))
            WHEN state = 'quarantined' THEN '"quarantined"'
            ELSE '"queued"'
        END AS try_phase
    FROM parts
)
UPDATE jobs
SET doc = json_object(
    'id', status -> 'id',
    'name', status -> 'name',
    'phase', json(job_phase),
    'tries', json_array(json_object(
        'phase', json(try_phase),
        'model', status -> 'model',
        'cwd', status -> 'cwd',
        'host', status -> 'host',
        'branch', status -> 'branch',
        'worktree', queue -> 'worktree',
        'isSaved', json(coalesce(queue -> 'isSaved', 'false')),
        'next', phases.doc -> 'next',
        'setback', iif(has_ended, NULL, status ->> 'reason'),
        'evidence', phases.doc -> 'evidence',
        'failedChecks', queue -> 'failedChecks',
        'retries', phases.doc -> 'retries',
        'fixes', phases.doc -> 'fixes',
        'conflicts', queue -> 'conflicts',
        'hasFailedACheck', json(iif(phases.doc ->> 'fixes' > 0, 'true', 'false'))
    )),
    'attempts', status -> 'attempts',
    'usage', status -> 'usage',
    'turns', phases.doc -> 'turns',
    'startedAt', status -> 'startedAt',
    'commit', status -> 'commit',
    'summary', substr(status ->> 'summary', 1, 2000),
    'warnings', json((
        SELECT json_group_array(json_object(
            'kind', CASE
                WHEN value GLOB '* changed outside its paths while it ran*' THEN 'doubtful_write'
                WHEN value GLOB 'it removed uncommitted work of yours*' THEN 'removed_work'
                WHEN value GLOB '`undo` has put back*' THEN 'undone'
                ELSE 'other'
            END,
            'text', value
        ) ORDER BY key)
        FROM json_each(status, '$.warnings')
    )),
    'first', phases.doc -> 'first',
    'toldToProceed', phases.doc -> 'toldToProceed',
    'wasParked', queue -> 'wasParked',
    'mayPassUnchanged', queue -> 'mayPassUnchanged',
    'lastIncident', phases.doc -> '$.incident.fingerprint',
    'recoveries', phases.doc -> 'recoveries',
    'awaits', phases.doc -> 'awaits'
)
FROM phases
WHERE phases.batch = jobs.batch AND phases.position = jobs.position;

-- Work that passed was checked if its contract asked for something, or if its queue had checks.
UPDATE jobs
SET doc = json_set(jobs.doc, '$.claim', 'unchecked')
FROM specs, setups
WHERE specs.batch = jobs.batch AND specs.position = jobs.position AND setups.batch = jobs.batch
    AND coalesce(
        specs.doc -> '$.acceptance.commands',
        specs.doc -> '$.acceptance.requiredPaths',
        specs.doc -> '$.acceptance.requiredOutputRegex',
        specs.doc -> '$.acceptance.requiredReportRegex',
        specs.doc -> '$.acceptance.reportSchema',
        nullif(specs.doc -> '$.acceptance.requireDeliverablesEvidence', 'false'),
        iif(jobs.doc ->> '$.tries[0].branch' IS NULL, NULL, setups.doc -> '$.settings.queue.checks[0]')
    ) IS NULL;

UPDATE batches
SET doc = json_set(doc, '$.incident', json_object(
    'fingerprint', doc -> '$.incident.fingerprint',
    'reviews', json(iif(
        doc ->> '$.incident.open',
        json_object('sent', doc -> '$.incident.reviews', 'rejection', doc -> '$.incident.rejection'),
        NULL
    ))
))
WHERE doc -> 'incident' != 'null';

-- Attempts on other hosts outlive their supervisor, so they are never quarantined.
UPDATE batches
SET doc = json_set(doc, '$.quarantines', json('false'))
WHERE id IN (SELECT batch FROM setups WHERE doc ->> '$.settings.temporal.address' IS NOT NULL);
