-- Each auction's ten highest bids.
-- key: auction, rank_number
-- The default holds the tens of only 1,000 auctions.
-- set: table.exec.rank.topn-cache-size = 100000
WITH placed AS (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, `dateTime`, extra) AS rank_number FROM bids
)
SELECT auction, bidder, price, channel, url, `dateTime`, extra, rank_number FROM placed WHERE rank_number <= 10
