-- The mean winning price of each seller's last 10 auctions.
-- An OVER window cannot take rows that change, so a Top-N picks the ten. The winners cannot come from a Top-1: Flink
-- 2.2 plans what follows one as if its rows never changed, and answers wrongly. So one number holds a bid's price and
-- how early it came, which also lets a mini-batch fold an auction's bids.
-- key: seller
WITH winners AS (
    SELECT a.seller, a.id, a.expires, MAX(b.price * 4294967296 + a.expires - b.`dateTime`) AS best
    FROM bids b JOIN unique_auctions a ON b.auction = a.id
    WHERE b.`dateTime` >= a.`dateTime` AND b.`dateTime` <= a.expires
    GROUP BY a.seller, a.id, a.expires
), sales AS (
    SELECT seller, id, best / 4294967296 AS price, expires - best % 4294967296 AS sold_at FROM winners
), aged AS (
    SELECT seller, price, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY sold_at DESC, id DESC) AS age FROM sales
)
SELECT seller, AVG(price) AS avg_price FROM aged WHERE age <= 10 GROUP BY seller
