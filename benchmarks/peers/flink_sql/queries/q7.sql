-- The highest bids of each 10 s. A window's Top-N would drop ties.
WITH windowed AS (
    SELECT * FROM TUMBLE(TABLE bids, DESCRIPTOR(rowtime), INTERVAL '10' SECOND)
), highest AS (
    SELECT window_start, window_end, MAX(price) AS price FROM windowed GROUP BY window_start, window_end
)
SELECT b.auction, b.bidder, b.price, b.`dateTime`, b.extra
FROM windowed b JOIN highest h ON b.window_start = h.window_start AND b.window_end = h.window_end
-- With `=` the price would be the join's key, and each bid would get a list and a timer of its own.
WHERE b.price >= h.price
