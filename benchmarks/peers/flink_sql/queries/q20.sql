-- The bids in one category, each with its auction.
-- With mini-batches the planner takes unique_auctions to change, and these results must only append.
-- set: table.exec.mini-batch.enabled = false
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.`dateTime` AS bid_dateTime, b.extra AS bid_extra,
    a.itemName, a.description, a.initialBid, a.reserve, a.`dateTime` AS auction_dateTime, a.expires, a.seller,
    a.category, a.extra AS auction_extra
FROM bids b JOIN unique_auctions a ON b.auction = a.id
WHERE a.category = 10
