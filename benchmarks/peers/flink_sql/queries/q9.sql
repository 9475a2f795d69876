-- Each auction with its winning bid.
-- key: id
-- A join and a Top-1 have nothing to fold in a mini-batch.
-- set: table.exec.mini-batch.enabled = false
-- Each checkpoint writes out the whole cache, and few auctions are open at once.
-- set: table.exec.rank.topn-cache-size = 2000
WITH offers AS (
    SELECT a.*, b.auction, b.bidder, b.price, b.`dateTime` AS bid_dateTime, b.extra AS bid_extra,
        ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.`dateTime`, b.extra) AS place
    FROM bids b JOIN unique_auctions a ON b.auction = a.id
    WHERE b.`dateTime` >= a.`dateTime` AND b.`dateTime` <= a.expires
)
SELECT id, itemName, description, initialBid, reserve, `dateTime`, expires, seller, category, extra,
    auction, bidder, price, bid_dateTime, bid_extra
FROM offers WHERE place = 1
