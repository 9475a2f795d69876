COUNT(DISTINCT bidder) AS total_bidders,
COUNT(DISTINCT bidder) FILTER (WHERE band = 1) AS rank1_bidders,
COUNT(DISTINCT bidder) FILTER (WHERE band = 2) AS rank2_bidders,
COUNT(DISTINCT bidder) FILTER (WHERE band = 3) AS rank3_bidders,
COUNT(DISTINCT auction) AS total_auctions,
COUNT(DISTINCT auction) FILTER (WHERE band = 1) AS rank1_auctions,
COUNT(DISTINCT auction) FILTER (WHERE band = 2) AS rank2_auctions,
COUNT(DISTINCT auction) FILTER (WHERE band = 3) AS rank3_auctions
