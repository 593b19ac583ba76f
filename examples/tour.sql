-- A tour of Boathouse. Run it with: boathouse sql -f examples/tour.sql

-- JSON lands in a VARIANT column of an Iceberg table. Each statement is one commit.
CREATE OR REPLACE TABLE events (id BIGINT, ts TIMESTAMP, payload VARIANT) PARTITIONED BY (day(ts));

INSERT INTO events VALUES
  (1, '2025-03-01 09:00:00', parse_json('{"kind": "order", "total": 19.90, "items": ["rope", "oar"]}')),
  (2, '2025-03-01 09:05:00', parse_json('{"kind": "visit", "page": "/boats"}'));
INSERT INTO events VALUES
  (3, '2025-03-01 10:00:00', parse_json('{"kind": "order", "total": 250, "items": ["sail"]}'));

-- Paths read into documents, and a VARIANT compares with a scalar by value.
SELECT id, payload:items[0] AS first_item FROM events WHERE payload['total'] > 10 ORDER BY id;
SELECT payload['kind'] AS kind, count(*) AS events FROM events GROUP BY payload['kind'] ORDER BY events;

-- IF(id > 1, payload, 1) would cast the documents to a number, so the lineage rule refuses to store it.
-- With the cast spelled out, nothing is lost.
CREATE OR REPLACE TABLE checked AS SELECT id, IF(id > 1, payload, CAST(1 AS VARIANT)) AS payload FROM events;

-- Compaction copies row groups byte for byte, and rows keep their ids.
CALL sys.compact(table => 'events', options => 'append.compaction.row-group-copy.enabled=true');
SELECT _row_id, id FROM events ORDER BY id;
SELECT partition, record_count FROM events$files;

-- The same SQL writes Paimon. CHAR keys are padded as Spark pads them, so 'OSL' and 'OSL ' are one key.
CREATE OR REPLACE TABLE paimon.default.ports (code CHAR(4), name STRING, PRIMARY KEY (code))
  TBLPROPERTIES ('bucket' = '4');
INSERT INTO paimon.default.ports VALUES ('OSL', 'Christiania'), ('BGO', 'Bergen');
INSERT INTO paimon.default.ports VALUES ('OSL ', 'Oslo');

MERGE INTO paimon.default.ports p
USING (VALUES ('BGO', NULL), ('TRD', 'Trondheim')) s(code, name) ON p.code = s.code
WHEN MATCHED AND s.name IS NULL THEN DELETE
WHEN NOT MATCHED THEN INSERT *;

SELECT code, name FROM paimon.default.ports ORDER BY code;
SELECT snapshot_id, commit_kind FROM paimon.default.ports$snapshots;
