-- Each category's mean winning price.
-- key: id
WITH winners AS (
    SELECT a.category, MAX(b.price) AS price
    FROM bids b JOIN unique_auctions a ON b.auction = a.id
    WHERE b.`dateTime` >= a.`dateTime` AND b.`dateTime` <= a.expires
    GROUP BY a.id, a.category
)
SELECT category AS id, AVG(price) AS `final` FROM winners GROUP BY category
