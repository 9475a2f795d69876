-- The auctions with the most bids in the last 10 s, every 2 s. A window's Top-N would drop ties.
WITH counts AS (
    SELECT window_start, window_end, auction, COUNT(*) AS num
    FROM HOP(TABLE bids, DESCRIPTOR(rowtime), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
    GROUP BY window_start, window_end, auction
), highest AS (
    SELECT window_start, window_end, MAX(num) AS num FROM counts GROUP BY window_start, window_end
)
SELECT c.auction, c.num
FROM counts c JOIN highest h ON c.window_start = h.window_start AND c.window_end = h.window_end
WHERE c.num >= h.num
