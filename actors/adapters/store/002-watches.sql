CREATE TABLE watches (
    ordinal INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    id TEXT NOT NULL,
    scope TEXT NOT NULL,
    open INTEGER NOT NULL,
    changed INTEGER NOT NULL, -- rises with every change to any row
    prune_ms INTEGER, -- when a closed watch's evidence goes
    doc TEXT NOT NULL
);

CREATE INDEX watches_by_id ON watches (id);
CREATE INDEX watches_by_change ON watches (changed);
CREATE INDEX watches_to_prune ON watches (prune_ms) WHERE prune_ms IS NOT NULL;

-- Requests to the classifier, by UTC day and watch.
CREATE TABLE reviews (
    day TEXT NOT NULL,
    watch TEXT NOT NULL,
    requests INTEGER NOT NULL,
    PRIMARY KEY (day, watch)
);

-- The plans of `serve.plans` that have had their batch. It outlives the batch.
CREATE TABLE served (key TEXT PRIMARY KEY);
