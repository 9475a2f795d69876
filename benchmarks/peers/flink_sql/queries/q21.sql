-- The bids whose channel has an id. REGEXP_EXTRACT would compile its pattern for each row.
WITH named AS (
    SELECT auction, bidder, price, channel,
        CASE LOWER(channel)
            WHEN 'apple' THEN '0'
            WHEN 'google' THEN '1'
            WHEN 'facebook' THEN '2'
            WHEN 'baidu' THEN '3'
            ELSE SPLIT_INDEX(SPLIT_INDEX(url, '&channel_id=', 1), '&', 0)
        END AS channel_id
    FROM bids
)
SELECT * FROM named WHERE channel_id IS NOT NULL
