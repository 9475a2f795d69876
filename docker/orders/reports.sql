CREATE TABLE order_details (
    id bigint PRIMARY KEY,
    cents bigint NOT NULL,
    customer text NOT NULL,
    country text NOT NULL
);
