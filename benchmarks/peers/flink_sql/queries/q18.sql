-- Each bidder's last bid on each auction.
-- key: bidder, auction
WITH placed AS (
    SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY `dateTime` DESC, price DESC, extra DESC) AS place
    FROM bids
)
SELECT auction, bidder, price, channel, url, `dateTime`, extra FROM placed WHERE place = 1
