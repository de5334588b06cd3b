"""A name in, a dataset out: built in, downloaded or remade. Nothing here guesses."""
