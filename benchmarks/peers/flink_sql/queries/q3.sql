-- Who sells in one category, in three states.
-- A join of rows that never change has nothing to fold in a mini-batch.
-- set: table.exec.mini-batch.enabled = false
SELECT p.name, p.city, p.state, a.id
FROM persons p JOIN auctions a ON a.seller = p.id
WHERE p.state IN ('OR', 'ID', 'CA') AND a.category = 10
