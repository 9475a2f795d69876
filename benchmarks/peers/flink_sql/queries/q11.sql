-- The bids in each of a bidder's sessions.
SELECT bidder, COUNT(*) AS bid_count,
    millis(SESSION_START(rowtime, INTERVAL '10' SECOND)) AS starttime,
    millis(SESSION_END(rowtime, INTERVAL '10' SECOND)) AS endtime
FROM bids
GROUP BY SESSION(rowtime, INTERVAL '10' SECOND), bidder
