"""One reader for each format of table. All yield numbered rows of cells."""
