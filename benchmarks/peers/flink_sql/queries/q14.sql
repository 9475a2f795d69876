-- The bids in a range of prices, with some computed columns.
SELECT auction, bidder, price * 0.908 AS price,
    CASE
        WHEN `dateTime` / 3600000 % 24 BETWEEN 8 AND 18 THEN 'dayTime'
        WHEN `dateTime` / 3600000 % 24 IN (7, 19) THEN 'otherTime'
        ELSE 'nightTime'
    END AS bidTimeType,
    `dateTime`, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS c_counts
FROM bids
-- In thousandths, so that a bid that is dropped needs no decimal.
WHERE price * 908 > 1000000000 AND price * 908 < 50000000000
