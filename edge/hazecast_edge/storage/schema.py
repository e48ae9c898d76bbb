"""The database schema. A released migration is never edited: every change is a new migration."""

APPLICATION_ID = 0x48415A45  # "HAZE"

# Migration n upgrades version n - 1 to n. Arrays are little-endian float32 unless a comment says otherwise.
MIGRATIONS = (
    """
    -- Counters, cursors and other single values, as JSON.
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

    CREATE TABLE quantities (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);

    CREATE TABLE sensors (
        id INTEGER PRIMARY KEY,             -- from 0, with no gaps
        name TEXT NOT NULL UNIQUE,
        heard INTEGER,                      -- when its newest PM2.5 arrived
        health INTEGER NOT NULL DEFAULT 0,  -- at the newest closed hour
        learned BLOB
    );

    -- Time comes first, so that a commit appends to one page however many sensors there are.
    CREATE TABLE readings (
        time INTEGER,  -- microseconds
        sensor INTEGER,
        quantity INTEGER,
        value REAL NOT NULL,
        PRIMARY KEY (time, sensor, quantity)
    ) WITHOUT ROWID;

    -- Untimed readings that wait for a clock that can be trusted.
    CREATE TABLE held (
        id INTEGER PRIMARY KEY,
        boot TEXT NOT NULL,
        monotonic REAL NOT NULL,
        time INTEGER NOT NULL,  -- microseconds, by the doubtful clock
        device TEXT NOT NULL,
        reading TEXT NOT NULL
    );

    -- One row holds the whole site. A changed row gets a new id, which puts it back in the outbox.
    CREATE TABLE hours (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        hour INTEGER NOT NULL UNIQUE,
        sensors BLOB NOT NULL,              -- uint32 ids
        raw_quantities TEXT NOT NULL,       -- names, between spaces
        raw BLOB NOT NULL,                  -- [sensor, quantity], as read
        screened_quantities TEXT NOT NULL,
        screened BLOB NOT NULL              -- calibrated, and without faulty values
    );

    CREATE TABLE forecasts (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        origin INTEGER NOT NULL,
        sensor INTEGER NOT NULL,
        model TEXT NOT NULL,  -- the start of its SHA-256
        first_day TEXT NOT NULL,
        threshold REAL NOT NULL,
        outlook_issued INTEGER,
        history_hours INTEGER NOT NULL,
        curve BLOB NOT NULL,
        recent BLOB NOT NULL,
        days BLOB NOT NULL,
        model_p50 BLOB,  -- only under a fallback
        UNIQUE (origin, sensor)
    );

    CREATE TABLE outlooks (issued INTEGER PRIMARY KEY, message BLOB NOT NULL);

    CREATE TABLE rejects (
        id INTEGER PRIMARY KEY,
        time INTEGER NOT NULL,
        source TEXT NOT NULL,
        reason TEXT NOT NULL,
        sample TEXT NOT NULL
    );
    """,
    """
    -- The usual seconds between a sensor's deliveries; NULL while unknown.
    ALTER TABLE sensors ADD COLUMN cadence INTEGER DEFAULT 0;
    -- int64: the time of the last cadence sample, then the sampled gaps between deliveries.
    ALTER TABLE sensors ADD COLUMN cadence_samples BLOB;
    -- `heard` now follows every pollutant, and a sensor without PM2.5 is not stale.
    UPDATE sensors SET health = 0 WHERE heard IS NULL;

    -- The adaptation state of the other targets. `learned` remains that of PM2.5.
    ALTER TABLE sensors ADD COLUMN learned_pm10 BLOB;
    ALTER TABLE sensors ADD COLUMN learned_no2 BLOB;
    ALTER TABLE sensors ADD COLUMN learned_o3 BLOB;
    ALTER TABLE sensors ADD COLUMN learned_so2 BLOB;
    ALTER TABLE sensors ADD COLUMN learned_co BLOB;

    -- Add the target to the key of `forecasts`. Rebuilding the table would need gigabytes of free space and
    -- move its root page, which recovery relies on. So the UNIQUE constraint is redeclared as a plain index,
    -- which has the same format on disk, and that is dropped.
    PRAGMA writable_schema = ON;
    UPDATE sqlite_schema SET sql = replace(sql, 'UNIQUE (origin, sensor)', 'target TEXT DEFAULT ''pm25''')
        WHERE name = 'forecasts';
    UPDATE sqlite_schema SET name = 'old_key', sql = 'CREATE INDEX old_key ON forecasts (origin, sensor)'
        WHERE name = 'sqlite_autoindex_forecasts_1';
    PRAGMA writable_schema = RESET;
    DROP INDEX old_key;
    CREATE UNIQUE INDEX forecasts_key ON forecasts (origin, sensor, target);
    """,
)
