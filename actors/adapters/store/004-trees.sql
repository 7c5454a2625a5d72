-- Jobs have trees of their own, so no one records any more when their tools were open. The traces that are left are read
-- once for each plain batch, to write the authors into its undo journal.

-- An owner that died did so within a heartbeat of its last commit, and its tools soon after.
UPDATE traces
SET to_ms = coalesce((SELECT seen_ms + 10000 FROM batches WHERE id = traces.batch), 0)
WHERE to_ms = 9223372036854775807;

ALTER TABLE batches DROP COLUMN seen_ms;

-- A plain batch has its unfinished work in the checkout, and goes on there.
UPDATE setups SET doc = json_set(doc, '$.settings.worker.inPlace', json('true')) WHERE doc ->> '$.queue' IS NULL;

-- The whole network was the default, and so nobody's choice.
UPDATE setups SET doc = json_set(doc, '$.settings.sandbox.network', 'public')
WHERE json_type(doc, '$.settings.sandbox.network') = 'true'
  AND json_type(doc, '$.planTables.sandbox.network') IS NULL AND json_type(doc, '$.flags.sandbox.network') IS NULL;

-- A control has a key that is the same in every copy of its batch. One that has been applied keeps its row, with an empty
-- `doc`, so that an import can tell it from one that the other copy never had.
ALTER TABLE controls ADD COLUMN key TEXT NOT NULL DEFAULT '';
UPDATE controls SET key = doc;

-- What `serve` remembers beside its batches: schedules, issues, pull requests and troubles.
CREATE TABLE service_records (kind TEXT NOT NULL, key TEXT NOT NULL, doc TEXT NOT NULL, PRIMARY KEY (kind, key));

-- What the batches of `serve` have cost, for each minute since 1970. It outlives those batches.
CREATE TABLE spending (minute INTEGER PRIMARY KEY, cost REAL NOT NULL);

-- The notifications that have not arrived yet.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    batch TEXT,
    created_ms INTEGER NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0,
    claimed_ms INTEGER, -- when a delivery began that is still under way
    doc TEXT NOT NULL
);

-- What a person has decided about each change, on the web page.
CREATE TABLE marks (
    batch TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    job TEXT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (batch, job)
);
