-- Every bid, passed through.
SELECT auction, bidder, price, `dateTime`, extra FROM bids
