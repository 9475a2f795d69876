-- Each day's bids, bidders and auctions, by band of price.
-- key: day
SELECT FROM_UNIXTIME(day_number * 86400, 'yyyy-MM-dd') AS `day`,
    ${bid_counts},
    ${distinct_counts}
FROM (${banded_bids})
GROUP BY day_number
