-- q15 for each channel, with the latest minute of the day.
-- key: channel, day
SELECT channel, FROM_UNIXTIME(day_number * 86400, 'yyyy-MM-dd') AS `day`,
    FROM_UNIXTIME(MAX(`dateTime`) / 1000, 'HH:mm') AS `minute`,
    COUNT(*) AS total_bids,
    COUNT(*) FILTER (WHERE band = 1) AS rank1_bids,
    COUNT(*) FILTER (WHERE band = 2) AS rank2_bids,
    COUNT(*) FILTER (WHERE band = 3) AS rank3_bids,
    COUNT(DISTINCT bidder) AS total_bidders,
    COUNT(DISTINCT bidder) FILTER (WHERE band = 1) AS rank1_bidders,
    COUNT(DISTINCT bidder) FILTER (WHERE band = 2) AS rank2_bidders,
    COUNT(DISTINCT bidder) FILTER (WHERE band = 3) AS rank3_bidders,
    COUNT(DISTINCT auction) AS total_auctions,
    COUNT(DISTINCT auction) FILTER (WHERE band = 1) AS rank1_auctions,
    COUNT(DISTINCT auction) FILTER (WHERE band = 2) AS rank2_auctions,
    COUNT(DISTINCT auction) FILTER (WHERE band = 3) AS rank3_auctions
FROM (
    SELECT *, `dateTime` / 86400000 AS day_number,
        CASE WHEN price < 10000 THEN 1 WHEN price < 1000000 THEN 2 ELSE 3 END AS band
    FROM bids
)
GROUP BY channel, day_number
