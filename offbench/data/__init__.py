"""One in-memory form of logged episodes, a reader for each format, and sampling."""
