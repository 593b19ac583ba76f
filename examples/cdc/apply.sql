-- Change-data capture: applies Debezium's events to a Paimon table. Run it in this folder: boathouse sql -f apply.sql
SWITCH paimon;

-- Of a key's rows, the one with the highest position in the source's log wins, whenever it arrives.
-- `row_kind` says whether that row is an upsert or a delete.
CREATE OR REPLACE TABLE orders (
  id BIGINT, customer STRING, status STRING, total DECIMAL(10, 2), lsn BIGINT, row_kind STRING, PRIMARY KEY (id)
) TBLPROPERTIES ('bucket' = '2', 'sequence.field' = 'lsn', 'rowkind.field' = 'row_kind');

CREATE OR REPLACE TABLE events (batch INT, event VARIANT);
INSERT INTO events SELECT 1, event FROM read_json('changes-1.jsonl', variant_column => 'event');
INSERT INTO events SELECT 2, event FROM read_json('changes-2.jsonl', variant_column => 'event');

-- A delete has only the row before it. The other events have the row after them.
CREATE OR REPLACE VIEW changes AS
SELECT batch, image:id::BIGINT AS id, image:customer::STRING AS customer, image:status::STRING AS status,
  image:total::DECIMAL(10, 2) AS total, lsn, CASE op WHEN 'd' THEN '-D' WHEN 'u' THEN '+U' ELSE '+I' END AS row_kind
FROM (
  SELECT batch, event:op::STRING AS op, event:source.lsn::BIGINT AS lsn,
    IF(event:op::STRING = 'd', event:before, event:after) AS image
  FROM events
);

-- The first batch repeats the creation of order 3 after its update, and deletes orders 2 and 4.
INSERT INTO orders SELECT * EXCEPT (batch) FROM changes WHERE batch = 1;

-- The second has late updates of orders 1 and 2, which change nothing. Order 4 comes back, and outlives its repeated delete.
INSERT INTO orders SELECT * EXCEPT (batch) FROM changes WHERE batch = 2;

-- So a batch can be applied again, as after a crash. Only compact_strategy => 'full' forgets deletes: use it when no event
-- that is older than a delete can still come.
INSERT INTO orders SELECT * EXCEPT (batch) FROM changes WHERE batch = 1;

SELECT id, customer, status, total, lsn FROM orders ORDER BY id;
