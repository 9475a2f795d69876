SELECT *,
    -- Formatting is slow, so a day stays a number until a result is written.
    `dateTime` / 86400000 AS day_number,
    CASE WHEN price < 10000 THEN 1 WHEN price < 1000000 THEN 2 ELSE 3 END AS band
FROM bids
