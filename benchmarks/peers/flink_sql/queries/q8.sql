-- Who joined and opened an auction in the same 10 s.
WITH sellers AS (
    SELECT window_start, window_end, seller
    FROM TUMBLE(TABLE auctions, DESCRIPTOR(rowtime), INTERVAL '10' SECOND)
    GROUP BY window_start, window_end, seller
)
SELECT p.id, p.name, millis(p.window_start) AS stime
FROM (SELECT * FROM TUMBLE(TABLE persons, DESCRIPTOR(rowtime), INTERVAL '10' SECOND)) p
JOIN sellers s ON s.seller = p.id AND s.window_start = p.window_start AND s.window_end = p.window_end
