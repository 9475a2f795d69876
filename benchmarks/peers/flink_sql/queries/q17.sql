-- Each auction's bids and prices on each day.
-- key: auction, day
SELECT auction, FROM_UNIXTIME(day_number * 86400, 'yyyy-MM-dd') AS `day`,
    ${bid_counts},
    MIN(price) AS min_price, MAX(price) AS max_price, SUM(price) / COUNT(*) AS avg_price, SUM(price) AS sum_price
FROM (${banded_bids})
GROUP BY auction, day_number
