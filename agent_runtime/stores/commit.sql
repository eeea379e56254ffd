-- Applies a batch of commits in one transaction, and answers 't' or 'f' for each.
--   commit: [journal, remove, [write, ...], [row, ...]]
--   write:  [key, expect, due, inbox, recent, list, score, body]
--   row:    [seq, envelope, payload, hash]
CREATE FUNCTION agent_runtime_commit(locks integer[], batch jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    item jsonb;
    writes jsonb;
    w jsonb;
    held bigint;
    answers text := '';
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- One lock a key, also where no record exists yet. Every caller sorts them, so none deadlocks.
    -- The server has room for a few thousand, so a very large batch locks the whole store instead.
    IF cardinality(locks) > 256 THEN
        PERFORM pg_advisory_xact_lock(1634169717, 1);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(1634169717, 1);
        PERFORM pg_advisory_xact_lock(1634169716, number) FROM unnest(locks) AS number;
    END IF;

    <<commits>>
    FOR c IN 0 .. jsonb_array_length(batch) - 1 LOOP
        item := batch -> c;
        writes := item -> 2;
        FOR n IN 0 .. jsonb_array_length(writes) - 1 LOOP
            w := writes -> n;
            CONTINUE WHEN w ->> 1 IS NULL;
            SELECT version INTO held FROM agent_runtime_records WHERE key = w ->> 0;
            IF coalesce(held, 0) <> (w ->> 1)::bigint THEN
                answers := answers || 'f';
                CONTINUE commits;
            END IF;
        END LOOP;

        FOR n IN 0 .. jsonb_array_length(writes) - 1 LOOP
            IF writes -> n ->> 7 IS NULL THEN
                DELETE FROM agent_runtime_records WHERE key = writes -> n ->> 0;
            END IF;
        END LOOP;
        INSERT INTO agent_runtime_records AS was (key, version, due, inbox, recent, list, score, body)
        SELECT e ->> 0, 1, (e ->> 2)::float8, (e ->> 3)::float8, (e ->> 4)::float8,
               e ->> 5, (e ->> 6)::float8, e ->> 7
        FROM jsonb_array_elements(writes) AS e WHERE e ->> 7 IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET
            version = was.version + 1, due = excluded.due, inbox = excluded.inbox,
            recent = excluded.recent, list = excluded.list, score = excluded.score,
            body = excluded.body;

        IF item ->> 1 = 'payloads' THEN
            UPDATE agent_runtime_journal SET payload = NULL
            WHERE journal = item ->> 0 AND payload IS NOT NULL;
        ELSIF item ->> 1 = 'rows' THEN
            DELETE FROM agent_runtime_journal WHERE journal = item ->> 0;
        END IF;
        INSERT INTO agent_runtime_journal (journal, seq, envelope, payload, hash)
        SELECT item ->> 0, (e ->> 0)::bigint, e ->> 1, e ->> 2, e ->> 3
        FROM jsonb_array_elements(item -> 3) AS e;
        answers := answers || 't';
    END LOOP;
    RETURN answers;
END
$$
