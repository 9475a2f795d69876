-- Every bid, with its row of the side input.
SELECT auction, bidder, price, `dateTime`, side.`value`
FROM bids, LATERAL TABLE(side_input(auction % 10000)) AS side(`value`)
