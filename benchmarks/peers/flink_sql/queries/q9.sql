-- Each auction with its winning bid.
-- key: id
-- set: table.exec.mini-batch.enabled = false
WITH offers AS (
    SELECT a.*, b.auction, b.bidder, b.price, b.`dateTime` AS bid_dateTime, b.extra AS bid_extra,
        ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.`dateTime`, b.extra) AS place
    FROM bids b JOIN unique_auctions a ON b.auction = a.id
    WHERE b.`dateTime` >= a.`dateTime` AND b.`dateTime` <= a.expires
)
SELECT id, itemName, description, initialBid, reserve, `dateTime`, expires, seller, category, extra,
    auction, bidder, price, bid_dateTime, bid_extra
FROM offers WHERE place = 1
