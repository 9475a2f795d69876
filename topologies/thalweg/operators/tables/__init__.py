"""Tables: their rows, the folds that write them, and the views and joins that read them."""
