COUNT(*) AS total_bids,
COUNT(*) FILTER (WHERE band = 1) AS rank1_bids,
COUNT(*) FILTER (WHERE band = 2) AS rank2_bids,
COUNT(*) FILTER (WHERE band = 3) AS rank3_bids
