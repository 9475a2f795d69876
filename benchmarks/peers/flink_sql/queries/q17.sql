-- Each auction's bids and prices on each day.
-- key: auction, day
SELECT auction, FROM_UNIXTIME(day_number * 86400, 'yyyy-MM-dd') AS `day`,
    COUNT(*) AS total_bids,
    COUNT(*) FILTER (WHERE band = 1) AS rank1_bids,
    COUNT(*) FILTER (WHERE band = 2) AS rank2_bids,
    COUNT(*) FILTER (WHERE band = 3) AS rank3_bids,
    MIN(price) AS min_price, MAX(price) AS max_price, SUM(price) / COUNT(*) AS avg_price, SUM(price) AS sum_price
FROM (
    SELECT *, `dateTime` / 86400000 AS day_number,
        CASE WHEN price < 10000 THEN 1 WHEN price < 1000000 THEN 2 ELSE 3 END AS band
    FROM bids
)
GROUP BY auction, day_number
