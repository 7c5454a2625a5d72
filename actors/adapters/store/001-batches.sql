-- Each `doc` is the JSON of a type in actors/model. Other columns exist to be searched by.

CREATE TABLE batches (
    ordinal INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    idempotency_key TEXT UNIQUE,
    plan_digest INTEGER NOT NULL,
    started_ms INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    seen_ms INTEGER NOT NULL, -- when its owner last committed
    socket TEXT,
    doc TEXT NOT NULL
);

CREATE TABLE setups (
    batch TEXT PRIMARY KEY REFERENCES batches (id) ON DELETE CASCADE,
    doc TEXT NOT NULL
);

CREATE TABLE specs (
    batch TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (batch, id)
);

CREATE TABLE jobs (
    batch TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (batch, position)
);

CREATE TABLE attempts (
    batch TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    job TEXT NOT NULL,
    number INTEGER NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (batch, job, number)
);

CREATE TABLE events (
    batch TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    job TEXT,
    doc TEXT NOT NULL,
    PRIMARY KEY (batch, seq)
);

-- A row is deleted in the transaction that applies it. Ids are never used again.
CREATE TABLE controls (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    batch TEXT NOT NULL REFERENCES batches (id) ON DELETE CASCADE,
    doc TEXT NOT NULL
);

CREATE TABLE traces (
    batch TEXT NOT NULL,
    job TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    number INTEGER NOT NULL,
    to_ms INTEGER NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (batch, job, attempt, number)
);

CREATE INDEX traces_by_end ON traces (to_ms);
