"""Combining before a shuffle: its sender folds the rows of each key and pane into one, where no result can change."""
