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

-- What a person has decided about each change, on the web page.
CREATE TABLE marks (
    batch TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    job TEXT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (batch, job)
);
