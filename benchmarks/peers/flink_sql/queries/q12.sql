-- Each bidder's bids in each 10 s.
SELECT bidder, COUNT(*) AS bid_count, millis(window_start) AS starttime, millis(window_end) AS endtime
FROM TUMBLE(TABLE bids, DESCRIPTOR(rowtime), INTERVAL '10' SECOND)
GROUP BY window_start, window_end, bidder
