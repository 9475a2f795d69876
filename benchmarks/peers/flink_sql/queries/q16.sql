-- q15 for each channel, with the latest minute of the day.
-- key: channel, day
SELECT channel, FROM_UNIXTIME(day_number * 86400, 'yyyy-MM-dd') AS `day`,
    FROM_UNIXTIME(MAX(`dateTime`) / 1000, 'HH:mm') AS `minute`,
    ${bid_counts},
    ${distinct_counts}
FROM (${banded_bids})
GROUP BY channel, day_number
