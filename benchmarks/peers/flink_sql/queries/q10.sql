-- Every bid, in a folder for its day and minute.
-- folders: dt, hm
SELECT auction, bidder, price, `dateTime`, extra,
    DATE_FORMAT(TO_TIMESTAMP_LTZ(`dateTime`, 3), 'yyyy-MM-dd') AS dt,
    DATE_FORMAT(TO_TIMESTAMP_LTZ(`dateTime`, 3), 'HH:mm') AS hm
FROM bids
