-- The highest bids of each 10 s.
WITH windows AS (
    SELECT highest_bids(auction, bidder, price, `dateTime`, extra) AS highest
    FROM TUMBLE(TABLE bids, DESCRIPTOR(rowtime), INTERVAL '10' SECOND)
    GROUP BY window_start, window_end
)
SELECT b.auction, b.bidder, b.price, b.`dateTime`, b.extra FROM windows, UNNEST(highest) AS b
